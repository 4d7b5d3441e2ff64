//! Formats a message for each chat service, so that nothing in its text is read as markup or as a
//! mention.

use abaci_events::Message;
use abaci_messages::Locale;
use serde_json::{Value, json};

/// These limits, in bytes and lines, keep a message within the smallest limit of any service, which
/// is 15,000 bytes after JSON escaping.
const MAX_LINE_BYTES: usize = 900;
const MAX_TEXT_BYTES: usize = 9000;
const MAX_LINES: usize = 20;

/// A [`Message`] in the reader's language.
pub(crate) struct RenderedMessage {
    heading: String,
    lines: Vec<RenderedLine>,
}

struct RenderedLine {
    label: Option<String>,
    text: String,
    link: Option<String>,
}

impl RenderedMessage {
    pub(crate) fn new(message: &Message, locale: Locale) -> Self {
        let lines = message.lines.iter().map(|line| RenderedLine {
            label: line.label.as_ref().map(|label| label.render(locale)),
            text: line.text.render(locale),
            link: line.link.clone(),
        });
        Self { heading: message.heading.render(locale), lines: lines.collect() }
    }
}

fn one_line(text: &str, max_bytes: usize) -> String {
    let is_control =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let text = text.replace(is_control, " ");
    match text.len() > max_bytes {
        true => format!("{}…", &text[..text.floor_char_boundary(max_bytes)]),
        false => text,
    }
}

/// Returns the lines that fit, and the maximum bytes for the text of each line.
fn fit_lines(message: &RenderedMessage) -> (&[RenderedLine], usize) {
    let lines = &message.lines[..message.lines.len().min(MAX_LINES)];
    (lines, MAX_LINE_BYTES.min(MAX_TEXT_BYTES / lines.len().max(1) / 2))
}

/// Replaces each character that is special in Markdown or HTML with its full-width form, because
/// DingTalk documents no escapes. An underscore inside a name is not special, and stays.
fn neutralise_markup(text: &str, max_bytes: usize) -> String {
    let chars = Vec::from_iter(text.chars());
    let is_inside = |at: usize| {
        let is_word = |c: Option<&char>| c.is_some_and(|c| c.is_ascii_alphanumeric());
        is_word(chars[..at].iter().rfind(|c| **c != '_'))
            && is_word(chars[at..].iter().find(|c| **c != '_'))
    };
    let plain = |(at, c): (usize, &char)| match *c {
        '_' if is_inside(at) => '_',
        '<' | '>' | '[' | ']' | '*' | '_' | '`' | '~' | '\\' | '&' | '@' | '|' | '#' => {
            char::from_u32(*c as u32 + 0xFEE0).unwrap_or(' ')
        }
        // A double quote would be escaped twice, because the message is JSON inside JSON.
        '"' => '\'',
        c => c,
    };
    one_line(&String::from_iter(chars.iter().enumerate().map(plain).take(max_bytes + 1)), max_bytes)
}

/// Returns the title that the chat list shows, and the Markdown text.
pub(crate) fn dingtalk(message: &RenderedMessage, base: &str) -> (String, String) {
    let (lines, max_bytes) = fit_lines(message);
    let mut text = format!("#### {}", neutralise_markup(&message.heading, 200));
    for line in lines {
        let label = line
            .label
            .as_ref()
            .map_or("· ".into(), |it| format!("**{}**: ", neutralise_markup(it, 150)));
        let shown = neutralise_markup(&line.text, max_bytes);
        text += &match &line.link {
            Some(path) => format!("\n\n{label}[{shown}]({base}{path})"),
            None => format!("\n\n{label}{shown}"),
        };
    }
    (format!("ABACI: {}", neutralise_markup(&message.heading, 100)), text)
}

fn labelled(line: &RenderedLine, max_bytes: usize) -> String {
    let label =
        line.label.as_ref().map(|it| format!("{}: ", one_line(it, 150))).unwrap_or_default();
    label + &one_line(&line.text, max_bytes)
}

pub(crate) fn slack(message: &RenderedMessage, base: &str) -> Value {
    let escaped = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let plain = |text: &str| json!({"type": "plain_text", "text": escaped(text), "emoji": false});
    let ((lines, max_bytes), heading) = (fit_lines(message), one_line(&message.heading, 100));
    let mut blocks = vec![json!({"type": "header", "text": plain(&heading)})];
    for line in lines {
        blocks.push(json!({"type": "section", "text": plain(&labelled(line, max_bytes / 2))}));
        if let Some(path) = &line.link {
            let link =
                json!({"type": "mrkdwn", "text": format!("<{base}{path}>"), "verbatim": true});
            blocks.push(json!({"type": "context", "elements": [link]}));
        }
    }
    json!({"text": escaped(&heading), "mrkdwn": false, "blocks": blocks})
}

pub(crate) fn feishu(message: &RenderedMessage, base: &str) -> Value {
    let plain = |text: String| json!({"tag": "plain_text", "content": text});
    let (lines, max_bytes) = fit_lines(message);
    let element = |line: &RenderedLine| {
        let mut element = json!({"tag": "div", "text": plain(labelled(line, max_bytes))});
        if let Some(path) = &line.link {
            let url = format!("{base}{path}");
            element["extra"] =
                json!({"tag": "button", "type": "default", "text": plain("→".into()), "url": url});
        }
        element
    };
    let header = json!({"title": plain(one_line(&message.heading, 100))});
    let elements = Vec::from_iter(lines.iter().map(element));
    json!({"msg_type": "interactive", "card": {"header": header, "elements": elements}})
}

#[cfg(test)]
mod tests {
    use abaci_messages::Text;

    use super::*;

    const BASE: &str = "https://abaci.example.org";

    #[test]
    fn markup_is_neutralised_and_names_are_unchanged() {
        let text = "[x](y) <font> **b** `c` @all __free_one__ ph_read_meter\n# h";
        let [heading, label, text] = ["Crash", "Summary", text].map(Text::verbatim);
        let message = RenderedMessage::new(&Message::new(heading).fact(label, text), Locale::En);
        let (_, shown) = dingtalk(&message, BASE);
        let expected =
            "［x］(y) ＜font＞ ＊＊b＊＊ ｀c｀ ＠all ＿＿free_one＿＿ ph_read_meter ＃ h";
        assert_eq!(shown, format!("#### Crash\n\n**Summary**: {expected}"));
    }

    #[test]
    fn the_largest_message_fits_each_chat() {
        for sign in ["<", "\"", "\\", "崩", "\u{1}"] {
            let long = Text::verbatim(sign.repeat(5000));
            for count in [1, 6, 15, 100] {
                let line = |it: Message| {
                    it.fact(long.clone(), long.clone()).link_to(format!("/bugs/{}", "0".repeat(26)))
                };
                let message = (0..count).fold(Message::new(long.clone()), |it, _| line(it));
                let message = RenderedMessage::new(&message, Locale::En);
                let (title, text) = dingtalk(&message, BASE);
                assert!(json!({"title": title, "text": text}).to_string().len() <= 15_000);
                assert!(feishu(&message, BASE).to_string().len() <= 20_000, "{sign} {count}");
                assert!(slack(&message, BASE)["blocks"].as_array().unwrap().len() <= 50);
            }
        }
    }
}
