//! An event in a few words.

use abaci_events::{Checkup, Event, Receipt};

/// What an event is about, in its own words.
pub fn gist(event: &Event) -> Option<String> {
    Some(match event {
        Event::TaskRequested { request } => match &request.goal {
            abaci_events::Goal::Fuzz { sentence, .. } => sentence.clone(),
            _ => return None,
        },
        Event::TaskPlanned { plan } => abaci_rules::notify::abridged(&plan.tree.as_ref()?.paths),
        Event::TaskFailed { failure }
        | Event::JobFailed { failure, .. }
        | Event::JobParked { failure, .. }
        | Event::JobReleased { failure: Some(failure), .. }
        | Event::PullRequestFailed { failure, .. } => failure.to_string(),
        Event::JobRequested { work, .. } => super::activity(work),
        Event::JobStarted { worker, .. } => worker.clone(),
        Event::CrashFiled { title, .. } => title.clone(),
        Event::BugOpened { report, .. } => report.title.clone(),
        Event::BugLocated { location, .. } => location.guilty.guilty_file.clone()?,
        Event::BugUnreproduced { reason, .. }
        | Event::BugMuted { reason, .. }
        | Event::FixesExhausted { reason, .. }
        | Event::RepairAbandoned { reason, .. }
        | Event::PatchUnwritten { reason, .. } => reason.clone(),
        Event::ExperimentChosen { batch, .. } => batch.specimen.commit.short().into(),
        Event::ExperimentFinished { observation, .. } => {
            serde_json::json!(observation.end)["kind"].as_str()?.into()
        }
        Event::CauseBisected { bisection, .. } | Event::FixBisected { bisection, .. } => {
            bisection.commit()?.to_string()
        }
        Event::FixFound { fix, .. } => fix.commit.to_string(),
        Event::PatchTried { attempt, .. } => attempt.name.clone(),
        Event::PatchProposed { patch, .. } => format!("{}: {}", super::name(patch.kind), patch.of),
        Event::PullRequestOpened { pull_request, .. } => pull_request.url.clone(),
        Event::CardIssued { card } => format!("{}: {}", card.kind.heading(), card.title),
        Event::CommentAdded { text, .. } => text.chars().take(200).collect(),
        Event::DeliveryFinished { receipt: it, .. } => receipt(it),
        Event::RoundScheduled { number, at } => format!("round {number} at {}", super::time(*at)),
        Event::BugRechecked { checkup: it, .. } => checkup(it),
        Event::BugFixed { commit, .. } => commit.as_ref()?.to_string(),
        Event::UserEnrolled { user, role } => format!("{user} has the role {}", super::name(role)),
        Event::UserRemoved { user } => user.to_string(),
        Event::TokenIssued { token, role } => {
            let role =
                role.map_or(String::new(), |it| format!(", who has the role {}", super::name(it)));
            format!("{} for {}{role}", token.id, token.user)
        }
        Event::TokenRevoked { token, user } => {
            user.as_ref().map_or(token.to_string(), |user| format!("{token} of {user}"))
        }
        Event::LogSalvaged { finding, .. } => finding.clone(),
        Event::ModelExchanged { exchange, .. } => {
            format!("{}: {}", exchange.model, exchange.purpose)
        }
        _ => return None,
    })
}

pub fn receipt(receipt: &Receipt) -> String {
    let json = serde_json::json!(receipt);
    Vec::from_iter([&json["result"], &json["reason"]].into_iter().filter_map(|it| it.as_str()))
        .join(": ")
}

pub(super) fn checkup(Checkup { commit, tally, doubt }: &Checkup) -> String {
    let result =
        doubt.clone().unwrap_or(format!("{} of {} runs crashed", tally.crashes, tally.runs));
    format!("on {}: {result}", commit.short())
}
