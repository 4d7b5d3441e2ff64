//! A message in each chat's own format, with nothing in its text that the chat would act on.

use abaci_events::{Line, Message};
use serde_json::{Value, json};

/// In bytes. With these a message fits the smallest limit, 15,000 bytes, after JSON's escapes.
const LONGEST_LINE: usize = 900;
const LONGEST_TEXT: usize = 9000;
const MOST_LINES: usize = 20;

fn one_line(text: &str, most: usize) -> String {
    let is_steering =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let text = text.replace(is_steering, " ");
    match text.len() > most {
        true => format!("{}…", &text[..text.floor_char_boundary(most)]),
        false => text,
    }
}

/// The lines, and how many bytes the text of each may have.
fn fitted(message: &Message) -> (&[Line], usize) {
    let lines = &message.lines[..message.lines.len().min(MOST_LINES)];
    (lines, LONGEST_LINE.min(LONGEST_TEXT / lines.len().max(1) / 2))
}

/// DingTalk documents no escapes, so each sign that Markdown or HTML reads gives way to one that
/// looks like it. An underscore inside a name is read by neither.
fn inert(text: &str, most: usize) -> String {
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
        // Each costs two escapes, since the message is JSON inside JSON.
        '"' => '\'',
        c => c,
    };
    one_line(&String::from_iter(chars.iter().enumerate().map(plain).take(most + 1)), most)
}

/// The title for the list of chats, and the text.
pub(crate) fn dingtalk(message: &Message, base: &str) -> (String, String) {
    let (lines, most) = fitted(message);
    let mut text = format!("#### {}", inert(&message.heading, 200));
    for line in lines {
        let label =
            line.label.as_ref().map_or("· ".into(), |it| format!("**{}**: ", inert(it, 150)));
        let shown = inert(&line.text, most);
        text += &match &line.link {
            Some(path) => format!("\n\n{label}[{shown}]({base}{path})"),
            None => format!("\n\n{label}{shown}"),
        };
    }
    (format!("ABACI: {}", inert(&message.heading, 100)), text)
}

fn labelled(line: &Line, most: usize) -> String {
    let label =
        line.label.as_ref().map(|it| format!("{}: ", one_line(it, 150))).unwrap_or_default();
    label + &one_line(&line.text, most)
}

pub(crate) fn slack(message: &Message, base: &str) -> Value {
    let escaped = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let plain = |text: &str| json!({"type": "plain_text", "text": escaped(text), "emoji": false});
    let ((lines, most), heading) = (fitted(message), one_line(&message.heading, 100));
    let mut blocks = vec![json!({"type": "header", "text": plain(&heading)})];
    for line in lines {
        blocks.push(json!({"type": "section", "text": plain(&labelled(line, most / 2))}));
        if let Some(path) = &line.link {
            let link =
                json!({"type": "mrkdwn", "text": format!("<{base}{path}>"), "verbatim": true});
            blocks.push(json!({"type": "context", "elements": [link]}));
        }
    }
    json!({"text": escaped(&heading), "mrkdwn": false, "blocks": blocks})
}

pub(crate) fn feishu(message: &Message, base: &str) -> Value {
    let plain = |text: String| json!({"tag": "plain_text", "content": text});
    let (lines, most) = fitted(message);
    let element = |line: &Line| {
        let mut element = json!({"tag": "div", "text": plain(labelled(line, most))});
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
    use super::*;

    const BASE: &str = "https://abaci.example.org";

    #[test]
    fn markup_gives_way_and_names_stay_whole() {
        let text = "[x](y) <font> **b** `c` @all __free_one__ ph_read_meter\n# h";
        let (_, shown) = dingtalk(&Message::new("Crash").fact("Summary", text), BASE);
        let expected =
            "［x］(y) ＜font＞ ＊＊b＊＊ ｀c｀ ＠all ＿＿free_one＿＿ ph_read_meter ＃ h";
        assert_eq!(shown, format!("#### Crash\n\n**Summary**: {expected}"));
    }

    #[test]
    fn the_largest_message_fits_each_chat() {
        for sign in ["<", "\"", "\\", "崩", "\u{1}"] {
            let long = sign.repeat(5000);
            for count in [1, 6, 15, 100] {
                let line =
                    |it: Message| it.fact(&long, &long).to(format!("/bugs/{}", "0".repeat(26)));
                let message = (0..count).fold(Message::new(&long), |it, _| line(it));
                let (title, text) = dingtalk(&message, BASE);
                assert!(json!({"title": title, "text": text}).to_string().len() <= 15_000);
                assert!(feishu(&message, BASE).to_string().len() <= 20_000, "{sign} {count}");
                assert!(slack(&message, BASE)["blocks"].as_array().unwrap().len() <= 50);
            }
        }
    }
}
