//! An operator finds a missing actor, and looks after tokens and subscriptions.

use abaci_messages::{Locale, message};
use nix::sys::signal::Signal;
use serde_json::json;

use super::{Phone, in_both_languages};
use crate::{
    server::subscribers::{self, Receiver},
    support::{
        CRASH, Home, Running,
        server::{Server, launch},
    },
};

in_both_languages!(a_stuck_task_names_its_missing_actor, tokens_and_subscriptions_are_managed);

fn a_stuck_task_names_its_missing_actor(locale: Locale) {
    let home = Home::new();
    home.stand_in_tree("sleep 1000");
    let settings = "[[tree]]\nnames = ['ours']\nrepo = '../tree'\n";
    let server = Server::with_flags(home, settings, &["--actors", "intent,notify"]);
    let idle = Running(launch(&server.home, &["--actors", "bisect,repair"]).0);
    let token = server.token("operator", "operator");
    let phone = Phone::sign_in(&server, &token, locale);
    phone.fill("#sentence", "测试 thing");
    phone.follow(".start button");
    phone.sees("#confirm", message!(page_confirm_and_start));
    phone.follow("#confirm");
    phone.wait_for("#stuck", "--actors fuzz");
    phone.sees(".heading", message!(notify_task_status_stuck));
    phone.check("stuck", &[]);

    phone.follow("nav [href='/workers']");
    phone.sees("#actor-fuzz", message!(page_no_live_worker));
    phone.sees("#actor-fuzz", message!(page_stuck_tasks));
    phone.sees("#actor-bisect", message!(page_live_workers, count = 1));
    let rows = phone.texts("#workers li");
    let row = rows.iter().find(|it| it.contains(&format!(":{}", idle.0.id()))).unwrap();
    let heard = message!(page_last_heard_from).render(locale);
    assert!(["bisect", "repair", &heard].iter().all(|it| row.contains(it)), "{row}");
    phone.check("workers", &[]);
    let listed = server.client(&token).text(&["workers"]);
    assert!(listed.contains("bisect,repair") && listed.contains("intent,notify"), "{listed}");

    let _fuzzer = Running(launch(&server.home, &["--actors", "fuzz"]).0);
    phone.sees("#actor-fuzz", message!(page_live_workers, count = 1));
    assert_eq!(phone.texts("#actor-fuzz a").len(), 0);

    // A frozen server is the hardest to notice, since it accepts connections and never answers.
    server.signal(Signal::SIGSTOP);
    crate::support::wait_until(|| {
        phone.run("return document.querySelector('#offline').hidden") == false
    });
    phone.sees("#offline", message!(page_offline));
    server.signal(Signal::SIGCONT);
    crate::support::wait_until(|| {
        phone.run("return document.querySelector('#offline').hidden") == true
    });
}

fn tokens_and_subscriptions_are_managed(locale: Locale) {
    let receiver = Receiver::start(503);
    let server = Server::start(subscribers::home().0, &receiver.target("hook", "webhook"));
    let operator = Phone::sign_in(&server, &server.token("operator", "operator"), locale);
    operator.follow("nav [href='/account']");
    operator.fill("#issue [name=user]", "reader");
    operator.follow("#issue button");
    operator.check("new-token", &[]);
    let token = operator.text("#new-token");

    let reader = Phone::sign_in(&server, &token, locale);
    assert!(reader.texts("nav [href='/audit']").is_empty());
    reader.follow("nav [href='/account']");
    assert_eq!((reader.texts("#tokens li").len(), reader.texts("#issue").len()), (1, 0));
    reader.fill("#subscribe [name=types]", "bug.opened");
    reader.follow("#subscribe button");
    server.report(&token, CRASH);
    reader.sees("#subscriptions .failed", message!(page_delivery_failing));
    reader.wait_for("#subscriptions li", "503");
    reader.check("account", &["Service Unavailable"]);
    let listed = server.client(&token).text(&["subscribe", "--list"]);
    assert!(
        listed.contains("FAILING") && listed.contains("503") && !listed.contains("hunter2"),
        "{listed}"
    );
    receiver.set_status(200);
    reader.sees("#subscriptions .passed", message!(page_delivery_works));
    reader.follow("#subscriptions li button");
    assert_eq!(server.get(&token, "/subscriptions"), json!({"subscriptions": []}));

    let status = |token: &str| server.send(token, "GET", "/api/v1/me", "").status;
    let second = server.token("reader", "user");
    operator.open("/account");
    operator.check("account-operator", &[]);
    operator.follow("#tokens li:nth-child(2) [href$=revoke]");
    assert_eq!(status(&token), 200);
    operator.follow("#yes");
    assert_eq!([&token, &second].map(|it| status(it)), [401, 200]);
    operator.follow("#tokens [href$=remove]");
    operator.follow("#yes");
    assert_eq!(status(&second), 401);
}
