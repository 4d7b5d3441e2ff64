//! Prometheus metrics. They are computed from the event log, so they cover the whole cluster.

use std::{fmt, sync::Arc};

use abaci_replay::{JobTimes, Metrics};
use abaci_team::{Denial, Load};
use axum::{
    Extension,
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet, text::encode},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};

use super::{App, auth::Authenticated, json_refusal};
use crate::render;

pub const PATH: &str = "/metrics";

#[derive(Debug)]
struct Scrape {
    load: Load,
    metrics: Metrics,
    events: u64,
}

pub async fn scrape(
    State(app): State<Arc<App>>,
    Extension(Authenticated { caller, .. }): Extension<Authenticated>,
) -> Response {
    let load =
        app.service.with_access(&caller, |access| access.view.sees_all().then(|| access.load()));
    let Some(load) = load else { return json_refusal(Denial::OperatorsOnly.into(), caller.locale) };
    let (metrics, events) =
        (app.service.follower.read().state.metrics().clone(), app.service.follower.position().0);
    let (mut registry, mut text) = (Registry::with_prefix("abaci"), String::new());
    registry.register_collector(Box::new(Scrape { load, metrics, events }));
    // Writing to a string does not fail.
    let _ = encode(&mut text, &registry);
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
        .into_response()
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let Self { load, metrics, events } = self;
        let mut jobs = out.encode_descriptor("queue_jobs", "Open jobs", None, MetricType::Gauge)?;
        for queue in &load.queues {
            for (state, depth) in
                [("waiting", queue.waiting), ("running", queue.running), ("parked", queue.parked)]
            {
                ConstGauge::new(depth as i64).encode(
                    jobs.encode_family(&[("stage", queue.stage.name()), ("state", state)])?,
                )?;
            }
        }
        let mut workers = out.encode_descriptor(
            "actor_workers",
            "Live workers that run the actor",
            None,
            MetricType::Gauge,
        )?;
        for (actor, count) in load.actors.iter().filter_map(|it| Some((it.actor, it.workers?))) {
            ConstGauge::new(count as i64)
                .encode(workers.encode_family(&[("actor", actor.name())])?)?;
        }
        let mut stuck = out.encode_descriptor(
            "stuck_tasks",
            "Tasks that wait for an actor that no live worker runs",
            None,
            MetricType::Gauge,
        )?;
        for it in &load.actors {
            let tasks = ConstGauge::new(it.stuck_tasks.len() as i64);
            tasks.encode(stuck.encode_family(&[("actor", it.actor.name())])?)?;
        }
        let mut times = out.encode_descriptor(
            "job_seconds",
            "How long finished jobs took",
            None,
            MetricType::Histogram,
        )?;
        for (stage, JobTimes { counts, total_ms, .. }) in &metrics.job_times {
            let bounds =
                JobTimes::BOUNDS_MS.map(|it| it as f64 / 1000.0).into_iter().chain([f64::MAX]);
            let (sum, buckets) = (*total_ms as f64 / 1000.0, Vec::from_iter(bounds.zip(*counts)));
            times.encode_family(&[("stage", stage.name())])?.encode_histogram::<NoLabelSet>(
                sum,
                counts.iter().sum(),
                &buckets,
                None,
            )?;
        }
        let mut executions = out.encode_descriptor(
            "executions",
            "Programs that fuzzers have run",
            None,
            MetricType::Counter,
        )?;
        for (engine, count) in &metrics.executions {
            ConstCounter::new(*count)
                .encode(executions.encode_family(&[("engine", render::json_name(engine))])?)?;
        }
        for (name, help, count) in [
            ("model_tokens", "Tokens that models have used", metrics.tokens),
            ("crashes", "Crashes that were met or submitted", metrics.crashes),
            ("events", "Events in the log", *events),
        ] {
            ConstCounter::new(count).encode(out.encode_descriptor(
                name,
                help,
                None,
                MetricType::Counter,
            )?)?;
        }
        let waiting: usize = load.channels.iter().map(|it| it.waiting).sum();
        ConstGauge::new(waiting as i64).encode(out.encode_descriptor(
            "notifications_waiting",
            "Items for chats and subscribers",
            None,
            MetricType::Gauge,
        )?)
    }
}
