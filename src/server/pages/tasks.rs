//! The page that starts tasks and lists them, and a task's own.

use abaci_actors::notify::cards::words;
use abaci_events::{Goal, Thing};
use abaci_messages::Locale;
use abaci_replay::Task;
use abaci_rules::{Progress, TaskState};
use minijinja::{Value, context};

use super::{Shown, bugs, discussion, pictures};
use crate::{
    server::routes::{Call, Nothing},
    service::{Paging, Result, Sight},
};

const PAGE: usize = 30;

fn row(sight: &Sight<'_>, task: &Task) -> Value {
    let (locale, state) = (sight.caller.locale, sight.view.task_state(task.id));
    context! {
        title => words::task_title(task, locale),
        status_name => words::task_status(task, locale),
        duration_secs => state.and_then(|it| it.plan.as_ref()?.duration_secs).filter(|_| task.following.is_none()),
        doing => state.map(|it| doing(it, locale)),
        ..Value::from_serialize(task)
    }
}

/// The stages that have a job running.
fn doing(task: &TaskState, locale: Locale) -> Vec<&'static str> {
    let running = task.open_jobs().filter(|(_, job)| matches!(job.progress, Progress::Running));
    let stages = std::collections::BTreeSet::from_iter(running.map(|(_, job)| job.work.stage()));
    stages.into_iter().map(|stage| words::stage(stage, locale)).collect()
}

pub async fn list(call: Call<Paging>) -> Result<Shown> {
    call.look(|sight| {
        let page =
            sight.tasks(&Paging { limit: Some(PAGE), after: call.input.after.clone() }, true)?;
        let tasks = Vec::from_iter(page.items.iter().map(|task| row(sight, task)));
        let (trees, may_start) = (call.service.tree_names(), sight.view.may_write().is_ok());
        Ok(Shown::Page("tasks.html", context! { tasks, next => page.next, trees, may_start }))
    })
}

pub async fn one(call: Call<Nothing>) -> Result<Shown> {
    call.look(|sight| {
        let (task, locale) = (sight.task(&call.id)?, call.caller.locale);
        let (state, samples) = (sight.view.task_state(task.id), sight.samples(&task));
        let published = state.and_then(|it| match &it.request.goal {
            Goal::Publish { proposal } => {
                let url = it.published.get(&proposal.bug).and_then(|it| Some(&it.as_ref().ok()?.url));
                Some(context! { bug => proposal.bug, title => proposal.title, url })
            }
            _ => None,
        });
        let filling = context! {
            task => row(sight, &task),
            plan => state.and_then(|it| it.plan.as_ref()).or(task.proposed_plan.as_ref()),
            published,
            bugs => Vec::from_iter(sight.view.bugs_of(task.id).iter().map(|bug| bugs::row(bug, locale))),
            coverage => pictures::plot(samples, |it| it.edges),
            crashes => pictures::plot(samples, |it| it.crashes),
            talk => discussion(sight, Thing::Task(task.id)),
        };
        Ok(Shown::Page("task.html", filling))
    })
}
