//! Recognises what a message to the bot asks for, in English or Chinese.

use std::sync::LazyLock;

use abaci_events::UserId;
use abaci_messages::Locale;
use abaci_rules::intent::sentence::normalized;
use regex::Regex;

/// If an id is `None`, the message did not give one, and the bot may infer which task is meant.
#[derive(Debug, PartialEq, Eq)]
pub enum Intent {
    Help,
    Start,
    /// Asks what the sender's tasks have found.
    Report,
    Show(String),
    Cancel(Option<String>),
    /// Invites users. If the message @-mentions users, they are invited instead of `names`.
    Invite {
        id: Option<String>,
        names: Vec<UserId>,
        is_withdrawn: bool,
    },
    /// Shares a task or a bug with the group in which the message was sent.
    Share {
        id: Option<String>,
        is_withdrawn: bool,
    },
    Comment {
        id: Option<String>,
        text: String,
    },
    Approve {
        id: Option<String>,
        unverified: bool,
        another: bool,
    },
    Unclear,
}

macro_rules! patterns {
    ($($name:ident = $pattern:literal;)*) => {
        $(static $name: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(concat!("(?i)", $pattern)).expect("the pattern is valid"));)*
    };
}

patterns! {
    WORD = r"[[:alnum:]_./@-]+";
    POLITE_PREFIX = r"^(?:@\S+\s+|[\s,/!]+|(?:please|pls|hi|hello|hey|(?:can|could|would) you|i (?:want|need|would like) to|let's)(?-u:\b)|请问|请|麻烦你?|帮我|帮忙|给我|我想|我要|你好|能不能|可以)*";
    HELP = r"^(?:help|usage|what can you do|帮助|用法|怎么用|你[能会]做什么|你[能会]干什么|)[\s?。.]*$";
    COMMENT = r"^(?:(?:add a |leave a )?comment(?-u:\b)|(?:添加|发表)?(?:评论|留言|备注))|^[给在对]?[^:]{0,40}?(?:评论|留言|备注)\s*:";
    UNSHARE = r"^(?:unshare|stop sharing)(?-u:\b)|(?:取消|撤销|停止|不再)[^:]{0,40}?(?:共享|分享)";
    SHARE = r"^share(?-u:\b)|^(?:共享|分享)|^[把将].*(?:共享|分享)[到给]";
    WITHDRAW = r"^(?:uninvite|withdraw|revoke|cancel (?:the |my |\S+'s )?invitation)(?-u:\b)|^(?:取消|撤销|撤回|收回).*邀请";
    INVITE = r"^invite(?-u:\b)|^邀请";
    CANCEL = r"^(?:cancel|stop|abort)(?-u:\b)|^(?:取消|停止|终止|中止|停掉|停下)|^[把将].*(?:取消|停掉|停止|终止|停了)";
    APPROVE = r"^approve(?-u:\b)|^(?:批准|同意)";
    HEDGE = r"[?]|(?-u:\b)(?:not|never|don'?t|unless|if|when|after)(?-u:\b)|[吗么不别]|如果|之后|再说";
    TEST = r"^(?:(?:re)?test|fuzz|stress|run|start|launch)(?-u:\b)|^(?:重新|再|开始|启动|发起)?(?:一[个次下轮])?(?:模糊测试|测试|测|压测|跑)";
    REPORT = r"^(?:status|progress|tasks|bugs|list|show|report|what|which|how|any|did|has|have|is|are)(?-u:\b)|(?-u:\b)my (?:\w+ )?(?:tasks?|tests?|bugs?|crashes|results?)(?-u:\b)|哪些|什么|有没有|多少|怎么样|如何|了[吗没]|我的.*(?:任务|测试|缺陷|问题|崩溃)|进[度展]|状态|结果|列表";
    QUESTION = r"哪些|什么|有没有|怎么样|如何|了[吗没]|^测试(?:任务|结果|进[度展]|状态|报告)|^tests? (?:results?|status|tasks?)(?-u:\b)";
    TESTING = r"(?-u:\b)(?:test|fuzz)(?:ing)?(?-u:\b)|测试|测一|测下|压测|跑一|跑下";
    FILLER = r"(?-u:\b)(?:uninvite|withdraw|revoke|cancel|invite|invitation|to|for|from|on|of|in|at|and|the|my|this|last|latest|task|bug|test|join|see|view|look|discuss|please)(?-u:\b)|'s(?-u:\b)|取消|撤销|撤回|收回|邀请|同事|一起看?|参与|参加|加入|查看|讨论|看看|看一下|一下|我的|最近|这个|测试|任务|缺陷|问题|(?-u:\b)[到对的和来看]|[对的和](?-u:\b)|[,，、。:;!]";
    WITH_GROUP = r"(?-u:\b)(?:share|with|here|it|us|group|chat)(?-u:\b)|[把将到给]|共享|分享|这里|本?群里?";
    UNVERIFIED = r"unverified|未验证";
    ANOTHER = r"another";
}

/// Detects the language of a message. Only the words before the first colon count, because the text
/// of a comment may be in the other language.
pub fn language(text: &str) -> Option<Locale> {
    let command = text.split([':', '：']).next().unwrap_or_default();
    let words = command.split_whitespace().filter(|it| !it.starts_with('@'));
    let is_han = |c: char| ('\u{3400}'..='\u{9fff}').contains(&c);
    let is_english_command = [&COMMENT, &INVITE, &WITHDRAW].iter().any(|it| it.is_match(command))
        && command.starts_with(|c: char| c.is_ascii_alphabetic());
    match words.clone().any(|it| it.contains(is_han)) {
        true if !is_english_command => Some(Locale::Zh),
        _ => words
            .clone()
            .any(|it| it.contains(char::is_alphabetic) && find_id(it).is_none())
            .then_some(Locale::En),
    }
}

/// Finds the first id and its position. That is a whole ULID in either case, or its first six or
/// more characters in capitals, as ABACI prints it. An id at the end of a link counts too.
fn find_id(text: &str) -> Option<(std::ops::Range<usize>, String)> {
    WORD.find_iter(text).find_map(|word| {
        let whole = word.as_str().trim_end_matches('.');
        let name =
            whole.rsplit_once("/bugs/").or(whole.rsplit_once("/tasks/")).map_or(whole, |it| it.1);
        let is_ulid_char =
            |c: char| c.is_ascii_alphanumeric() && !"ILOU".contains(c.to_ascii_uppercase());
        let is_prefix = (6..26).contains(&name.len())
            && !name.contains(|c: char| c.is_ascii_lowercase())
            && name.contains(|c: char| c.is_ascii_uppercase());
        let is_id =
            name.starts_with(|c| ('0'..='7').contains(&c)) && name.chars().all(is_ulid_char);
        (is_id && (name.len() == 26 || is_prefix)).then(|| (word.range(), name.to_owned()))
    })
}

pub fn read(message: &str) -> Intent {
    let normal = normalized(message);
    let text = POLITE_PREFIX.replace(normal.trim(), "");
    let found = find_id(&text);
    let (id, mut rest) = (found.clone().map(|it| it.1), text.to_string());
    if let Some((place, _)) = found {
        rest.replace_range(place, " ");
    }
    let invitation = |is_withdrawn| {
        let left = FILLER.replace_all(&rest, " ");
        let names = left
            .split_whitespace()
            .map(|it| UserId(it.trim_start_matches('@').trim_end_matches('.').into()));
        Intent::Invite { id: id.clone(), names: names.collect(), is_withdrawn }
    };
    if HELP.is_match(&text) {
        Intent::Help
    } else if COMMENT.is_match(&text) {
        comment(message, &normal)
    } else if UNSHARE.is_match(&text) {
        Intent::Share { id, is_withdrawn: true }
    } else if WITHDRAW.is_match(&text) {
        invitation(true)
    } else if INVITE.is_match(&text) {
        invitation(false)
    } else if [&SHARE, &CANCEL, &APPROVE].iter().any(|it| it.is_match(&text))
        && HEDGE.is_match(&text)
    {
        // Sharing, cancelling and approving cannot be undone, so they are not done if the message
        // is a question, a negation or a condition.
        Intent::Unclear
    } else if SHARE.is_match(&text) {
        // "share it with bob" must not share the task or bug with the whole group.
        match FILLER.replace_all(&WITH_GROUP.replace_all(&rest, " "), " ").trim().is_empty() {
            true => Intent::Share { id, is_withdrawn: false },
            false => Intent::Unclear,
        }
    } else if CANCEL.is_match(&text) {
        // A mistyped id must not lead to cancelling the default task.
        let is_mistyped_id = id.is_none() && rest.contains(|c: char| c.is_ascii_digit());
        if is_mistyped_id { Intent::Unclear } else { Intent::Cancel(id) }
    } else if APPROVE.is_match(&text) {
        Intent::Approve {
            id,
            unverified: UNVERIFIED.is_match(&text),
            another: ANOTHER.is_match(&text),
        }
    } else if TEST.is_match(&text) && !QUESTION.is_match(&text) {
        Intent::Start
    } else if let Some(id) = id {
        Intent::Show(id)
    } else if REPORT.is_match(&text) || TEST.is_match(&text) {
        Intent::Report
    } else if TESTING.is_match(&text) {
        Intent::Start
    } else {
        Intent::Unclear
    }
}

/// Parses a comment command. `normal` is `message` with full-width characters made ASCII, and has
/// the same number of characters. The comment's text is taken from `message`, as it was typed.
fn comment(message: &str, normal: &str) -> Intent {
    let lead = POLITE_PREFIX.find(normal).map_or(0, |it| it.end());
    let verb = lead + COMMENT.find(&normal[lead..]).map_or(0, |it| it.end());
    // Only an id before or right after the verb says what to comment on. A later id is part of the
    // comment's text.
    let is_subject = |start: usize| {
        start < verb
            || FILLER.replace_all(&normal[verb..start], "").trim().is_empty()
                && !normal[verb..start].contains(':')
    };
    let found = find_id(normal).filter(|it| is_subject(it.0.start));
    let end = found.as_ref().map_or(verb, |it| it.0.end.max(verb));
    let text = String::from_iter(message.chars().skip(normal[..end].chars().count()));
    let text = text.trim_start_matches(|c: char| c.is_whitespace() || ":：,，".contains(c)).into();
    Intent::Comment { id: found.map(|it| it.1), text }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "01JFX3W8N5T0QZ9K2M7C4B6D1E";

    #[track_caller]
    fn check(messages: &[&str], expected: Intent) {
        for message in messages {
            assert_eq!(read(&message.replace("ID", ID)), expected, "{message}");
        }
    }

    fn id() -> Option<String> {
        Some(ID.into())
    }

    #[test]
    fn a_request_to_test_differs_from_a_question_about_tests() {
        let starts = [
            " test io_uring on the latest linux-next",
            "Please fuzz the status ioctl of loop for 10m",
            "帮我测试一下最新 linux-next 的 io_uring",
            "请对 turnstile 驱动进行两分钟的测试",
            "在主线上跑一下共享内存",
            "test io_uring cancel on 0123456789ab",
        ];
        check(&starts, Intent::Start);
        let reports = [
            "帮我看一下我的测试任务报告了哪些问题",
            "测试结果",
            "测试发现什么问题了吗",
            "what have my tests found?",
            "test results",
            "status",
        ];
        check(&reports, Intent::Report);
        check(
            &["ID", "看看缺陷ID的详情", "what about https://a.org/bugs/ID?"],
            Intent::Show(ID.into()),
        );
        check(&["", "Help", "帮助", "你能做什么？"], Intent::Help);
        check(&["good morning", "今天天气不错"], Intent::Unclear);
    }

    #[test]
    fn irreversible_actions_need_an_unambiguous_command() {
        check(&["cancel ID", "取消任务ID", "把任务 ID 停掉"], Intent::Cancel(id()));
        check(&["stop", "帮我取消我的测试任务"], Intent::Cancel(None));
        check(
            &["approve ID", "批准ID的合并请求"],
            Intent::Approve { id: id(), unverified: false, another: false },
        );
        check(
            &["share ID", "share ID with this group", "把 ID 分享到本群"],
            Intent::Share { id: id(), is_withdrawn: false },
        );
        check(&["unshare ID", "取消共享 ID"], Intent::Share { id: id(), is_withdrawn: true });
        let doubts = [
            "approve ID?",
            "批准 ID 了吗",
            "cancel 01jfx3",
            "approve ID if it builds",
            "share ID with bob",
        ];
        check(&doubts, Intent::Unclear);
        check(&["do not approve ID", "不要取消 ID"], Intent::Show(ID.into()));
    }

    #[test]
    fn invitations_have_names_and_comments_keep_their_text() {
        let invite = |is_withdrawn| Intent::Invite {
            id: id(),
            names: vec![UserId("guest.7".into())],
            is_withdrawn,
        };
        check(
            &["invite guest.7 to task ID", "邀请guest.7查看任务ID", "邀请 @guest.7 一起看 ID"],
            invite(false),
        );
        check(
            &[
                "uninvite guest.7 from ID",
                "撤销对guest.7的邀请 ID",
                "cancel the invitation of guest.7 to ID",
            ],
            invite(true),
        );
        let text = "Ａ：cancel it？\n第二行";
        for start in ["comment on bug ID: ", "请评论 ID，", "给缺陷ID留言："] {
            check(&[&format!("{start}{text}")], Intent::Comment { id: id(), text: text.into() });
        }
        check(&["comment: see ID"], Intent::Comment { id: None, text: format!("see {ID}") });
    }

    #[test]
    fn the_language_is_that_of_the_command() {
        assert_eq!(language("测试 io_uring"), Some(Locale::Zh));
        assert_eq!(language(&format!("comment {ID} 好")), Some(Locale::En));
        assert_eq!(language(ID), None);
    }
}
