//! The page that starts and lists tasks, and the page of one task.

use abaci_actors::{task_status_label, task_title};
use abaci_events::{Goal, SeriesVerdict, Stage, TaskOrBug};
use abaci_messages::{Text, message};
use abaci_replay::Task;
use abaci_rules::{Progress, TaskState};
use abaci_team::Right;
use minijinja::{Value, context};

use super::{PageResponse, bugs, charts, discussion};
use crate::{
    render,
    server::routes::{Call, NoInput},
    service::{Access, IdKind, Paging, Result},
};

const TASKS_PER_PAGE: usize = 30;

fn row(access: &Access<'_>, task: &Task) -> Value {
    let state = access.view.task_state(task.id);
    context! {
        title => task_title(task),
        status_name => task_status_label(task),
        duration_secs => state.and_then(|it| it.plan.as_ref()?.duration_secs).filter(|_| task.following.is_none()),
        stuck => render::missing_actors(task.missing_actors.as_deref()),
        verdict_text => task.verdict.as_ref().map(SeriesVerdict::text),
        running_stages => state.map(running_stages),
        ..Value::from_serialize(task)
    }
}

fn running_stages(task: &TaskState) -> Vec<Text> {
    let running = task.open_jobs().filter(|(_, job)| matches!(job.progress, Progress::Running));
    let stages = std::collections::BTreeSet::from_iter(running.map(|(_, job)| job.work.stage()));
    stages.into_iter().map(Stage::label).collect()
}

pub async fn list(call: Call<Paging>) -> Result<PageResponse> {
    call.with_access(|access| {
        let paging = Paging { limit: Some(TASKS_PER_PAGE), after: call.input.after.clone() };
        let page = access.current_tasks(&paging)?;
        let tasks = Vec::from_iter(page.items.iter().map(|task| row(access, task)));
        let (trees, may_start) = (call.service.tree_names(), access.view.may_write().is_ok());
        Ok(PageResponse::Page(
            "tasks.html",
            context! { tasks, next => page.next, trees, may_start, example => call.service.example_sentence() },
        ))
    })
}

pub async fn one(call: Call<NoInput>) -> Result<PageResponse> {
    call.with_access(|access| {
        let task = access.task(&call.id)?;
        let (state, samples) = (access.view.task_state(task.id), access.samples(&task));
        let published = state.and_then(|it| match &it.request.goal {
            Goal::Publish { proposal } => {
                let url =
                    it.published.get(&proposal.bug).and_then(|it| Some(&it.as_ref().ok()?.url));
                Some(context! { bug => proposal.bug, title => proposal.title, url })
            }
            _ => None,
        });
        let values = context! {
            task => row(access, &task),
            plan => state.and_then(|it| it.plan.as_ref()).or(task.proposed_plan.as_ref()),
            published,
            tree => task.tree.as_ref().map(|it| it.tip.text()),
            upstream => task.tree.as_ref().and_then(|it| Some(it.upstream.as_ref()?.text())),
            evidence => task.verdict.as_ref().map(|it| it.details().split_off(it.defects.len())),
            defects => task.verdict.as_ref().map(|it| Vec::from_iter(it.defects.iter().map(|it| (it.bug, it.text())))),
            has_coverage => task.campaign.coverage.as_ref().is_some_and(|it| !it.reached.is_empty()),
            bugs => Vec::from_iter(access.view.bugs_of(task.id).iter().map(bugs::row)),
            coverage => charts::plot(samples, |it| it.edges),
            crashes => charts::plot(samples, |it| it.crashes),
            discussion => discussion(access, TaskOrBug::Task(task.id)),
        };
        Ok(PageResponse::Page("task.html", values))
    })
}

pub async fn ask_to_cancel(call: Call<NoInput>) -> Result<PageResponse> {
    call.with_access(|access| {
        let path = access.find(&call.id, IdKind::Task, Right::Control)?.path();
        let question = message!(page_cancel_question, title = task_title(&access.task(&call.id)?));
        Ok(PageResponse::confirmation(
            question,
            message!(page_cancel_task),
            [format!("{path}/cancel"), path],
        ))
    })
}
