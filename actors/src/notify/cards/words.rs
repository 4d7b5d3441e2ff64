//! The names of states and kinds, in both languages.

use abaci_events::{CardKind, Damage, PatchKind, Priority, Stage};
use abaci_messages::Locale;
use abaci_replay::{BugStatus, Purpose, Task, TaskStatus};

pub fn bug_status(status: BugStatus, locale: Locale) -> &'static str {
    let (english, chinese) = match status {
        BugStatus::New => ("new", "新发现"),
        BugStatus::Unreproduced => ("not reproduced", "未能复现"),
        BugStatus::Reproduced => ("reproduced", "已复现"),
        BugStatus::CauseFound => ("cause found", "已定位"),
        BugStatus::Stopgap => ("stopgap", "可临时回退"),
        BugStatus::Patched => ("patch not verified", "补丁未验证"),
        BugStatus::FixFound => ("fix found", "已找到修复"),
        BugStatus::FixVerified => ("fix verified", "修复已验证"),
        BugStatus::Fixed => ("fixed", "已修复"),
    };
    locale.pick(english, chinese)
}

pub fn task_status(task: &Task, locale: Locale) -> &'static str {
    let (english, chinese) = match task.status {
        _ if task.proposed_plan.is_some() => ("to confirm", "待确认"),
        TaskStatus::Open if !task.parked.is_empty() => ("parked", "已搁置"),
        TaskStatus::Open => ("running", "进行中"),
        TaskStatus::Finished => ("finished", "已完成"),
        TaskStatus::Cancelled => ("cancelled", "已取消"),
        TaskStatus::Failed => ("failed", "失败"),
    };
    locale.pick(english, chinese)
}

/// Its sentence, or what it is for.
pub fn task_title(task: &Task, locale: Locale) -> &str {
    let (english, chinese) = match task.purpose {
        Purpose::Repair => ("Repair a bug", "修复缺陷"),
        Purpose::TestPatch => ("Test patches", "验证补丁"),
        Purpose::Publish => ("Open a pull request", "提交合并请求"),
        Purpose::Fuzz | Purpose::Analyse => ("Analyse submitted crashes", "分析提交的崩溃"),
    };
    task.sentence.as_deref().unwrap_or(locale.pick(english, chinese))
}

pub fn priority(priority: Priority, locale: Locale) -> &'static str {
    match priority {
        Priority::High => locale.pick("high", "高"),
        Priority::Normal => locale.pick("normal", "中"),
        _ => locale.pick("low", "低"),
    }
}

pub fn card(kind: CardKind, locale: Locale) -> &'static str {
    let chinese = match kind {
        CardKind::TaskStarted => "任务已启动",
        CardKind::CrashFound => "发现崩溃",
        CardKind::CauseLocated => "已定位原因",
        CardKind::FixProposed => "修复方案",
    };
    locale.pick(kind.heading(), chinese)
}

pub fn patch_kind(kind: PatchKind, locale: Locale) -> &'static str {
    match kind {
        PatchKind::Backport => locale.pick("backport", "回合补丁"),
        PatchKind::Revert => locale.pick("revert", "回退补丁"),
        PatchKind::Written => locale.pick("patch by the model", "模型编写的补丁"),
        PatchKind::Given => locale.pick("patch by a person", "人工提交的补丁"),
    }
}

pub fn damage(damage: Damage, locale: Locale) -> &'static str {
    let (english, chinese) = match damage {
        Damage::UseAfterFree => ("use after free", "释放后使用"),
        Damage::BadFree => ("bad free", "非法释放"),
        Damage::OutOfBounds => ("access out of bounds", "越界访问"),
        Damage::Corruption => ("corrupted state", "内核状态损坏"),
        Damage::WildAccess => ("wild access", "非法地址访问"),
        Damage::NullDereference => ("NULL dereference", "空指针解引用"),
        Damage::StackOverflow => ("stack overflow", "栈溢出"),
        Damage::Uninitialised => ("uninitialised memory", "未初始化的内存"),
        Damage::Race => ("data race", "数据竞争"),
        Damage::Arithmetic => ("arithmetic fault", "算术错误"),
        Damage::Leak => ("leak", "泄漏"),
        Damage::Locking => ("possible deadlock", "可能死锁"),
        Damage::WrongContext => ("call in the wrong context", "调用上下文错误"),
        Damage::Hang => ("hung task", "任务挂起"),
        Damage::Lockup => ("locked CPU", "CPU 卡死"),
        Damage::Assertion => ("failed assertion", "断言失败"),
        _ => ("unknown damage", "危害未知"),
    };
    locale.pick(english, chinese)
}

pub fn stage(stage: Stage, locale: Locale) -> &'static str {
    let (english, chinese) = match stage {
        Stage::Plan => ("planning", "制定计划"),
        Stage::Build => ("building", "构建内核"),
        Stage::Fuzz => ("fuzzing", "模糊测试"),
        Stage::Triage => ("triage", "归类崩溃"),
        Stage::Reproduce => ("reproducing", "复现"),
        Stage::Bisect => ("bisecting", "二分查找"),
        Stage::FixMatch => ("seeking the fix", "匹配修复"),
        Stage::Repair => ("repairing", "修复验证"),
        Stage::Notify => ("notifying", "通知"),
    };
    locale.pick(english, chinese)
}
