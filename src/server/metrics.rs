//! Metrics for Prometheus, from the log and so of the whole cluster.

use std::{fmt, sync::Arc};

use abaci_replay::{JobTimes, Meters};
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

use super::{App, gate::Pass};
use crate::{
    render,
    service::{Refusal, Result},
};

pub const PATH: &str = "/metrics";

#[derive(Debug)]
struct Reading {
    load: Load,
    meters: Meters,
    events: u64,
}

pub async fn scrape(
    State(app): State<Arc<App>>,
    Extension(Pass { caller, .. }): Extension<Pass>,
) -> Result<Response> {
    let load = app.service.look(&caller, |sight| sight.view.sees_all().then(|| sight.load()));
    let load = load.ok_or_else(|| Refusal::denied(Denial::OperatorsOnly, caller.locale))?;
    let (meters, events) =
        (app.service.mirror.read().state.meters().clone(), app.service.mirror.position().0);
    let (mut registry, mut text) = (Registry::with_prefix("abaci"), String::new());
    registry.register_collector(Box::new(Reading { load, meters, events }));
    // Writing to a string does not fail.
    let _ = encode(&mut text, &registry);
    Ok((
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        text,
    )
        .into_response())
}

impl Collector for Reading {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let Self { load, meters, events } = self;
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
        let mut times = out.encode_descriptor(
            "job_seconds",
            "How long finished jobs took",
            None,
            MetricType::Histogram,
        )?;
        for (stage, JobTimes { counts, total_ms, .. }) in &meters.job_times {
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
        for (engine, count) in &meters.executions {
            ConstCounter::new(*count)
                .encode(executions.encode_family(&[("engine", render::name(engine))])?)?;
        }
        for (name, help, count) in [
            ("model_tokens", "Tokens that models have used", meters.tokens),
            ("crashes", "Crashes that were met or submitted", meters.crashes),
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
