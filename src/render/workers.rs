//! Formats the actors, the workers and the queues for the terminal.

use abaci_team::{ActorLoad, Load, Queue, Worker};

use super::{table, time};

pub fn load(load: &Load) -> String {
    let actor = |ActorLoad { actor, workers, stuck_tasks }: &ActorLoad| {
        let stuck = Vec::from_iter(stuck_tasks.iter().map(ToString::to_string)).join(" ");
        [actor.name().into(), workers.map_or("unknown".into(), |it| it.to_string()), stuck]
    };
    let worker = |it: &Worker| {
        let actors = Vec::from_iter(it.actors.iter().map(|it| it.name())).join(",");
        let arches = it.architectures.iter().map(|it| format!(" {}", it.name()));
        let actors = match it.is_live {
            None => "unknown".into(),
            Some(false) => "gone".into(),
            Some(true) if actors.is_empty() => "none".into(),
            Some(true) if it.serves_one_task => format!("{actors}, for its own task"),
            Some(true) => actors + &String::from_iter(arches),
        };
        [it.name.clone(), time(it.seen), it.running.len().to_string(), it.jobs.to_string(), actors]
    };
    let queue = |it: &Queue| {
        let [waiting, running, parked, finished, failed] =
            [it.waiting, it.running, it.parked, it.finished, it.failed].map(|it| it.to_string());
        [it.stage.name().into(), waiting, running, parked, finished, failed]
    };
    [
        table(["ACTOR", "WORKERS", "STUCK TASKS"], load.actors.iter().map(actor), ""),
        table(
            ["WORKER", "LAST HEARD", "RUNNING", "JOBS", "ACTORS"],
            load.workers.iter().map(worker),
            "No workers.",
        ),
        table(
            ["QUEUE", "WAITING", "RUNNING", "PARKED", "FINISHED", "FAILED"],
            load.queues.iter().map(queue),
            "",
        ),
    ]
    .join("\n\n")
}
