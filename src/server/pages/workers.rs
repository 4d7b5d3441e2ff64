//! The page of actors, workers and queues.

use abaci_events::{Channel, Stage};
use abaci_messages::message;
use minijinja::{Value, context};

use super::PageResponse;
use crate::{
    render,
    server::routes::{Call, NoInput},
    service::Result,
};

pub async fn list(call: Call<NoInput>) -> Result<PageResponse> {
    call.service.workers.settled().await;
    let load = call.with_access(|access| access.load());
    let channels = Vec::from_iter(load.channels.iter().map(|it| {
        let (kind, name) = match &it.channel {
            Channel::Group(group) => (message!(page_channel_group), group.0.as_str()),
            Channel::Direct(staff) => (message!(page_channel_direct), staff.0.as_str()),
            Channel::Target(name) => (message!(page_channel_target), name.as_str()),
        };
        context! { kind, name, waiting => it.waiting, failures => it.failures, last => it.last.as_ref().map(render::receipt) }
    }));
    let stages = Value::from_iter(
        Stage::ALL.iter().map(|&it| (it.name(), Value::from_serialize(it.label()))),
    );
    Ok(PageResponse::Page(
        "workers.html",
        context! { actors => load.actors, queues => load.queues, workers => load.workers, channels, stages },
    ))
}
