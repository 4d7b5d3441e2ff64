//! Authentication to an external NATS server: passwords, tokens, client certificates and creds
//! files.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use nkeys::KeyPair;
use serde_json::{Value, json};

use crate::support::{
    CRASH, Home,
    nats::{Nats, create_certificates},
};

#[track_caller]
fn check_has_access(home: &Home) {
    home.write("crash.txt", CRASH);
    home.json(&["submit", "--log", "crash.txt"]);
    assert_eq!(home.json(&["audit"])["ok"], true);
}

#[test]
fn a_password_or_token_may_have_special_characters_escaped_or_not() {
    for (flags, login) in [
        (&["--user", "worker", "--pass", "a+b==;^密"][..], "worker:a+b==;^密"),
        (&["--user", "a@b", "--pass", "c/d#,%41"], "a%40b:c%2Fd%23,%2541"),
        (&["--auth", "dG9rZW4="], "dG9rZW4="),
    ] {
        let mut home = Home::new();
        let nats = Nats::with_flags(&mut home, flags);
        home.fails(&["tasks"], 1, &["authorization", "credentials"]);
        home.environment.push(("ABACI_NATS", nats.url.replace("//", &format!("//{login}@"))));
        check_has_access(&home);
    }
}

#[test]
fn a_client_certificate_is_sent_to_a_server_that_requires_one() {
    let mut home = Home::new();
    create_certificates(&home);
    let flags = "--tlsverify --tlscacert ca.pem --tlscert node.pem --tlskey node.key";
    let _nats = Nats::with_flags(&mut home, &Vec::from_iter(flags.split(' ')));
    let set =
        |more: &str| home.write("home/settings.toml", format!("[nats]\nca = '../ca.pem'\n{more}"));
    set("");
    home.fails(&["tasks"], 1, &["cannot connect to NATS"]);
    set("certificate = '../node.pem'\n");
    home.fails(&["tasks"], 2, &["go together"]);
    set("certificate = '../node.pem'\nkey = '../node.key'\n");
    check_has_access(&home);
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = 2.into();
    let header = json!({"typ": "JWT", "alg": "ed25519-nkey"});
    let claims = json!({"iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats});
    let signed = [header, claims].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string())).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[test]
fn a_creds_file_works_with_any_line_endings() {
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let (system, account) = (KeyPair::new_account(), KeyPair::new_account());
    let unlimited = |names: &str| Value::from_iter(names.split(' ').map(|name| (name, -1)));
    let limits = unlimited("subs data payload conn mem_storage disk_storage streams consumer");
    let accounts = json!({
        system.public_key(): jwt(&operator, &system, json!({"type": "account"})),
        account.public_key(): jwt(&operator, &account, json!({"type": "account", "limits": limits})),
    });
    let config = json!({
        "operator": jwt(&operator, &operator, json!({"type": "operator"})),
        "system_account": system.public_key(),
        "resolver": "MEMORY",
        "resolver_preload": accounts,
    });
    let mut home = Home::new();
    home.write("nats.conf", format!("{config:#}\n"));
    let _nats = Nats::with_flags(&mut home, &["-c", "nats.conf"]);
    home.fails(&["tasks"], 1, &["cannot connect to NATS"]);

    let rights = json!({"type": "user", "subs": -1, "data": -1, "payload": -1});
    let part = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n");
    let creds = part("NATS USER JWT", jwt(&account, &user, rights))
        + &part("USER NKEY SEED", user.seed().unwrap());
    home.write("home/settings.toml", "[nats]\ncredentials = 'worker.creds'\n");
    home.write("home/worker.creds", "nothing of the kind");
    home.fails(&["tasks"], 1, &["cannot use", "worker.creds"]);
    for saved in [format!("\u{feff}{}", creds.replace('\n', "\r\n")), creds.trim().into(), creds] {
        home.write("home/worker.creds", saved);
        check_has_access(&home);
    }
}
