//! What an engineer, an auditor and an operator do in Chromium, on a phone and in each language, and
//! that they can do the same on the command line.

mod auditor;
mod engineer;
mod operator;

use std::ops::Deref;

use abaci_events::Record;
use abaci_messages::{Locale, Text};

use super::chinese::check_chinese;
use crate::{
    cli::audit::export,
    support::{Home, browser::Browser, server::Server},
};

/// Runs each of these functions once for each language, as tests of their own.
macro_rules! in_both_languages {
    ($($name:ident),*) => {$(
        mod $name {
            #[test]
            fn in_english() {
                super::$name(abaci_messages::Locale::En);
            }

            #[test]
            fn in_chinese() {
                super::$name(abaci_messages::Locale::Zh);
            }
        }
    )*};
}
use in_both_languages;

pub struct Phone {
    browser: Browser,
    locale: Locale,
}

impl Deref for Phone {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.browser
    }
}

impl Phone {
    pub fn sign_in(server: &Server, token: &str, locale: Locale) -> Self {
        Self { browser: Browser::on_phone(server, token, locale), locale }
    }

    #[track_caller]
    pub fn sees(&self, selector: &str, text: Text) {
        self.wait_for(selector, &text.render(self.locale));
    }

    /// Checks the page's layout. In Chinese, it may have no English but `verbatim`, which users or
    /// tools have written.
    #[track_caller]
    pub fn check(&self, name: &str, verbatim: &[&str]) {
        self.check_page(&format!("{name}-{:?}", self.locale).to_lowercase());
        if self.locale == Locale::Zh {
            let code = self.texts("pre");
            let verbatim =
                Vec::from_iter(code.iter().map(|it| it.trim()).chain(verbatim.iter().copied()));
            check_chinese(&self.text("body"), &verbatim);
        }
    }
}

/// A server whose log starts with these simulated events.
fn server_with_history(records: &[Record]) -> Server {
    let mut home = Home::new();
    home.lacks_artifacts = true;
    home.write("history", export(records).join("\n"));
    home.json(&["import", "history"]);
    Server::start(home, "")
}
