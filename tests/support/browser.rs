//! Chromium, driven through its WebDriver server.

use std::{
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use abaci_messages::Locale;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::support::{
    server::{Server, request},
    wait_until,
};

const DESKTOP_WIDTH: u32 = 1120;
const PHONE_WIDTH: u32 = 375;

pub struct Browser {
    driver: Child,
    session: String,
    site: String,
    /// The width of the screen between checks.
    width: u32,
    /// How long to wait for a text before the test fails.
    patience: Duration,
}

impl Browser {
    pub fn sign_in(server: &Server, token: &str) -> Self {
        let mut driver = Command::new("chromedriver")
            .arg("--port=0")
            .stdout(Stdio::piped())
            .spawn()
            .expect("this test needs chromium-driver, which deploy/run-tests installs");
        let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines().map_while(Result::ok);
        let port = lines
            .find_map(|it| {
                Some(it.split_once("successfully on port ")?.1.trim_end_matches('.').to_owned())
            })
            .unwrap();
        std::thread::spawn(|| lines.count());
        let mut browser = Self {
            driver,
            session: format!("http://127.0.0.1:{port}/session"),
            site: server.url.clone(),
            width: DESKTOP_WIDTH,
            patience: Duration::from_secs(1500),
        };
        // The browser must reach the server under test and no other host.
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--hide-scrollbars",
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        // Chromium does not start as root with its sandbox on.
        arguments.extend(nix::unistd::Uid::current().is_root().then_some("--no-sandbox"));
        let wanted = json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.resize(DESKTOP_WIDTH, 800);
        browser.open("/");
        browser.check_page("sign-in");
        browser.fill("#token", token);
        browser.click("main button");
        browser.wait_for("nav", "Tasks");
        browser
    }

    /// Signs in on a phone, and chooses a language. These tests never wait for a kernel.
    pub fn on_phone(server: &Server, token: &str, locale: Locale) -> Self {
        let mut browser = Self::sign_in(server, token);
        (browser.width, browser.patience) = (PHONE_WIDTH, Duration::from_secs(120));
        browser.resize(PHONE_WIDTH, 800);
        if locale == Locale::Zh {
            browser.click("#language");
            browser.wait_for("nav", "任务");
        }
        browser
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        request("POST", &format!("{}{path}", self.session), &[], body.to_string().as_bytes()).ok()["value"].take()
    }

    fn resize(&self, width: u32, height: u64) {
        let params =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.post(
            "/goog/cdp/execute",
            json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params}),
        );
    }

    pub fn open(&self, path: &str) {
        self.post("/url", json!({"url": format!("{}{path}", self.site)}));
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> Value {
        self.post("/execute/sync", json!({"script": script, "args": []}))
    }

    /// Returns the element's visible text. The result is empty if no element matches, or if the
    /// browser is navigating away.
    pub fn text(&self, selector: &str) -> String {
        let body = json!({"script": "return document.querySelector(arguments[0])?.innerText", "args": [selector]});
        let reply = request(
            "POST",
            &format!("{}/execute/sync", self.session),
            &[],
            body.to_string().as_bytes(),
        );
        reply.json()["value"].as_str().unwrap_or_default().into()
    }

    /// Performs a WebDriver action on an element. It retries, because a live update of the page can
    /// replace the element between the lookup and the action.
    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        let attempt = |_: &u32| {
            let found = self.post("/element", json!({"using": "css selector", "value": selector}));
            let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
            request(
                "POST",
                &format!("{}/element/{element}/{action}", self.session),
                &[],
                body.to_string().as_bytes(),
            )
            .status
                == 200
        };
        (0..5).find(attempt).unwrap_or_else(|| panic!("cannot {action} {selector}"));
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({"text": text}));
    }

    /// Replaces the text of a field at once, as pasting does.
    #[track_caller]
    pub fn paste(&self, selector: &str, text: &str) {
        let script = "document.querySelector(arguments[0]).value = arguments[1]";
        self.post("/execute/sync", json!({"script": script, "args": [selector, text]}));
    }

    /// Clicks, and waits until the next page has loaded.
    #[track_caller]
    pub fn follow(&self, selector: &str) {
        self.run("window.isOldPage = true");
        self.click(selector);
        let body = json!({"script": "return !window.isOldPage && document.readyState == 'complete'", "args": []});
        let url = format!("{}/execute/sync", self.session);
        wait_until(|| {
            request("POST", &url, &[], body.to_string().as_bytes()).json()["value"] == true
        });
    }

    /// The text of each element that matches.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])].map(it => it.innerText)";
        serde_json::from_value(
            self.post("/execute/sync", json!({"script": script, "args": [selector]})),
        )
        .unwrap()
    }

    /// Returns the errors that the browser has logged since the last call.
    pub fn take_errors(&self) -> Value {
        self.post("/se/log", json!({"type": "browser"}))
    }

    /// Waits until the element's text contains `part`, without reloading the page. The timeout only
    /// ends a test that would otherwise hang.
    #[track_caller]
    pub fn wait_for(&self, selector: &str, part: &str) {
        let start = Instant::now();
        while !self.text(selector).contains(part) {
            let has_failed = start.elapsed() > self.patience
                || !self.text(".notice.bad, [role=alert]").is_empty();
            assert!(!has_failed, "{part:?} is not in {selector}: {}", self.text("body"));
            std::thread::sleep(Duration::from_millis(300));
        }
    }

    /// Checks that the page fits phone and desktop widths, and that the browser logged no error,
    /// such as a Content-Security-Policy violation. If `ABACI_TEST_SHOTS` names a directory,
    /// screenshots are saved there.
    #[track_caller]
    pub fn check_page(&self, name: &str) {
        for width in [PHONE_WIDTH, DESKTOP_WIDTH] {
            self.resize(width, 400);
            let size = self.run("return [document.documentElement.scrollWidth, document.documentElement.scrollHeight]");
            if let Some(directory) = std::env::var_os("ABACI_TEST_SHOTS").map(PathBuf::from) {
                self.resize(width, size[1].as_u64().unwrap().min(4000));
                let screenshot =
                    request("GET", &format!("{}/screenshot", self.session), &[], b"").ok();
                let screenshot =
                    BASE64_STANDARD.decode(screenshot["value"].as_str().unwrap()).unwrap();
                std::fs::write(directory.join(format!("{name}-{width}.png")), screenshot).unwrap();
            }
            assert_eq!(size[0], width, "{name} is wider than the screen");
        }
        self.resize(self.width, 800);
        let errors = self.take_errors();
        let is_expected =
            |it: &Value| it["source"] == "network" && it["message"].to_string().contains("401");
        assert!(errors.as_array().unwrap().iter().all(is_expected), "{name}: {errors}");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        request("DELETE", &self.session, &[], b"");
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}
