//! A task or a bug as a card: summary, scope of impact, log, conclusion and suggested fix.

use abaci_events::{Finding, Message, PatchKind, Provenance, Publishing, Thing, say};
use abaci_messages::Locale;
use abaci_replay::{Bug, Task, TaskStatus};
use abaci_rules::{TaskState, triage::priority::Rule};
use abaci_team::View;

use super::words;

const MOST_PATHS: usize = 5;

struct Card {
    summary: String,
    scope: Vec<String>,
    log: (String, String),
    conclusion: String,
    fix: String,
}

impl Card {
    fn message(self, heading: &str, thing: Thing, locale: Locale) -> Message {
        Message::new(heading)
            .fact(locale.pick("Summary", "摘要"), self.summary)
            .fact(
                locale.pick("Scope of impact", "影响范围"),
                self.scope.join(locale.pick("; ", "；")),
            )
            .fact(locale.pick("Log", "日志"), self.log.0)
            .to(self.log.1)
            .fact(locale.pick("Conclusion", "结论"), self.conclusion)
            .fact(locale.pick("Suggested fix", "修复建议"), self.fix)
            .fact(locale.pick("Details", "详情"), thing.to_string())
            .to(thing.path())
    }
}

fn tree(task: &TaskState) -> Option<String> {
    let tip = &task.tree()?.tip;
    let name = tip.repo.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    Some(format!("{name} {} ({})", tip.revision, tip.commit.short()))
}

pub fn task(view: &View<'_>, task: &Task, heading: &str, locale: Locale) -> Message {
    let state = view.task_state(task.id);
    let mut scope = Vec::from_iter(state.and_then(tree));
    scope.extend(task.paths.iter().take(MOST_PATHS).cloned());
    scope.extend(task.paths.len().checked_sub(MOST_PATHS + 1).map(|more| format!("+{}", more + 1)));
    scope.extend(task.campaign.arch.map(|arch| arch.name().to_owned()));
    if scope.is_empty() {
        scope.push(say!(locale, "no kernel is chosen", "未确定内核"));
    }
    let (status, bugs) = (words::task_status(task, locale), task.bugs.len());
    let seconds = task
        .following
        .map(|it| it.round_secs)
        .or(state.and_then(|it| it.plan.as_ref()?.duration_secs));
    let (runs, edges) = (task.fuzzing.executions, task.fuzzing.edges);
    let mut conclusion = match (&task.failure, seconds) {
        (Some(failure), _) => say!(locale, "{failure}", "任务失败：{failure}"),
        (_, Some(seconds)) if runs == 0 && task.status == TaskStatus::Open => say!(
            locale,
            "none yet; the kernel is built, and then fuzzed for {seconds} s",
            "暂无；先构建内核，再模糊测试 {seconds} 秒"
        ),
        _ if runs == 0 => say!(locale, "{status}; bugs: {bugs}", "{status}，发现 {bugs} 个缺陷"),
        _ => say!(
            locale,
            "{status}; bugs: {bugs}; programs run: {runs}; edges covered: {edges}",
            "{status}，发现 {bugs} 个缺陷；已执行 {runs} 个程序，覆盖 {edges} 条边"
        ),
    };
    if let Some(reach) = &task.campaign.reach {
        let (percent, files) = (reach.percent(), reach.unreached_list());
        conclusion += &say!(
            locale,
            "; {percent}% of the target's blocks ran",
            "；目标的基本块已运行 {percent}%"
        );
        if !files.is_empty() {
            conclusion +=
                &say!(locale, "; most not reached: {files}", "；未覆盖最多的文件：{files}");
        }
    }
    let fix = match (&task.question, &task.failure) {
        (Some(question), _) => {
            let names =
                Vec::from_iter(question.candidates.iter().map(ToString::to_string)).join("; ");
            match names.is_empty() {
                true => say!(
                    locale,
                    "ask again, and name a subsystem, directory, C file or system call",
                    "请重新发起，并写明子系统、目录、C 文件或系统调用"
                ),
                false => say!(
                    locale,
                    "ask again with the path that you mean: {names}",
                    "请写明要测试的路径后重新发起：{names}"
                ),
            }
        }
        (_, Some(failure)) => failure.cure.clone(),
        _ if bugs > 0 => say!(locale, "see each bug", "见各缺陷的详情"),
        _ => match task.campaign.obstacles.first() {
            Some(obstacle) => obstacle.to_string(),
            None => say!(locale, "none is needed so far", "目前无需修复"),
        },
    };
    let log =
        (say!(locale, "the task's events", "任务的事件记录"), format!("/events?task={}", task.id));
    let summary = words::task_title(task, locale).into();
    Card { summary, scope, log, conclusion, fix }.message(heading, Thing::Task(task.id), locale)
}

pub fn bug(view: &View<'_>, bug: &Bug, heading: &str, locale: Locale) -> Message {
    let (details, task) = (&bug.details, view.case(bug.id).map(|it| it.0));
    let (priority, crashes) = (words::priority(bug.priority, locale), bug.crashes);
    let mut scope = vec![words::damage(details.damage, locale).to_owned()];
    scope.extend(details.guilty.subsystem.clone());
    scope.extend(details.guilty.guilty_file.clone().or(details.frames.first().cloned()));
    scope.extend(task.and_then(tree));
    if details.priority_reasons.iter().any(|it| it.rule == Rule::OwnCode) {
        scope.push(say!(locale, "in-house code", "自研代码"));
    }
    scope.push(say!(
        locale,
        "{priority} priority; crashes: {crashes}",
        "优先级{priority}；崩溃 {crashes} 次"
    ));
    let name = details.log.as_ref().and_then(|log| log.path.file_name()).unwrap_or_default();
    let log = format!("/api/v1/files/{}/{}", bug.id, name.display());
    let may_approve = task.and_then(|it| it.plan.as_ref()).map(|it| it.repair.publishing)
        == Some(Publishing::OnApproval);
    Card {
        summary: bug.title.clone(),
        scope,
        log: (say!(locale, "console output", "控制台输出"), log),
        conclusion: conclusion(bug, locale),
        fix: fix(bug, may_approve, locale),
    }
    .message(heading, Thing::Bug(bug.id), locale)
}

pub fn conclusion(bug: &Bug, locale: Locale) -> String {
    let details = &bug.details;
    let finding = details.cause_bisection.as_ref().map(|it| &it.finding);
    if let Some(Finding::Commit { commit, confidence_ppm }) = finding {
        let percent = f64::from(confidence_ppm / 1000) / 10.0;
        let whose = match details.cause_provenance {
            Some(Provenance::Own) => locale.pick("the tree's own commit", "自研提交"),
            Some(Provenance::Backport) => locale.pick("the backport", "回合的提交"),
            _ => locale.pick("commit", "提交"),
        };
        return say!(
            locale,
            "caused by {whose} {commit}, with {percent}% confidence",
            "由{whose} {commit} 引入，置信度 {percent}%"
        );
    }
    match (details.reproducer_runs.map(|it| (it.crashes, it.runs)), finding) {
        (Some((crashes, runs)), None) => say!(
            locale,
            "reproduced in {crashes} of {runs} runs; the cause is not known yet",
            "已复现（{runs} 次运行中崩溃 {crashes} 次），原因尚未定位"
        ),
        (_, Some(_)) => {
            say!(
                locale,
                "reproduced; bisection found no one commit",
                "已复现，但二分查找未能确定唯一的提交"
            )
        }
        _ if bug.status == abaci_replay::BugStatus::Unreproduced => {
            say!(locale, "not reproduced, so the cause is not known", "未能复现，因此无法定位原因")
        }
        _ => say!(locale, "the cause is not known yet", "原因尚未定位"),
    }
}

pub fn fix(bug: &Bug, may_approve: bool, locale: Locale) -> String {
    let mut parts = Vec::new();
    if let Some(fix) = &bug.fix {
        let (commit, subject) = (fix.commit.short(), &fix.subject);
        parts.push(say!(
            locale,
            "merge upstream commit {commit} (\"{subject}\")",
            "合入上游提交 {commit} (\"{subject}\")"
        ));
        let others = fix.prerequisites.len() + fix.follow_ups.len();
        parts.extend((others > 0).then(|| {
            say!(locale, "commits that go with it: {others}", "另需一并合入 {others} 个提交")
        }));
    }
    let kind = bug.patch_kind.map(|kind| (kind, words::patch_kind(kind, locale)));
    parts.extend(kind.map(|(kind, name)| match (kind, bug.verified) {
        (PatchKind::Revert, _) => say!(
            locale,
            "revert the cause, as a stopgap and not a fix",
            "可回退引入问题的提交，这只是临时规避，不是修复"
        ),
        (_, Some(true)) => say!(locale, "a verified {name} is ready", "{name}已通过验证"),
        _ => say!(
            locale,
            "a {name} stops the crash, and is not verified",
            "{name}能消除崩溃，但未通过全部验证"
        ),
    }));
    let id = bug.id;
    match &bug.details.repair.pull_request {
        Some(url) => parts.push(say!(locale, "pull request: {url}", "合并请求：{url}")),
        None if may_approve && bug.verified == Some(true) => parts.push(say!(
            locale,
            "for a pull request, its owner says: approve {id}",
            "任务发起人回复“批准 {id}”即可提交合并请求"
        )),
        None => {}
    }
    match parts.is_empty() {
        true => say!(locale, "none is known yet", "暂无"),
        false => parts.join(locale.pick("; ", "；")),
    }
}
