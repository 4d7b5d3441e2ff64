//! The page of a task's coverage, and that of one of its source files.

use abaci_actors::task_title;
use minijinja::context;

use super::PageResponse;
use crate::{
    server::routes::Call,
    service::{CoverageQuery, RefusalKind, Result, least_reached_first},
};

pub async fn of_task(
    Call { service, caller, id, input, .. }: Call<CoverageQuery>,
) -> Result<PageResponse> {
    let task = service.with_access(&caller, |access| access.task(&id))?;
    let (file, changed) = (input.file.clone(), input.file.is_none() && task.series.is_some());
    // If the source is no longer stored, the blocks of files and functions still are.
    let (report, no_source) =
        match service.coverage(&caller, &id, CoverageQuery { changed, ..input }).await {
            Err(refusal) if refusal.kind == RefusalKind::Conflict => (
                service.coverage(&caller, &id, CoverageQuery::default()).await?,
                Some(refusal.cause),
            ),
            report => (report?, None),
        };
    let own = report.files.iter().find(|it| Some(&it.name) == file.as_ref());
    let (covered, blocks, parts) = match (own, &file) {
        (Some(it), _) => (it.covered, it.blocks, &it.functions[..]),
        (None, Some(_)) => (0, 0, &[][..]),
        (None, None) => (report.covered, report.blocks, &report.files[..]),
    };
    let row = |it: &abaci_fuzzer::Covered| context! { name => it.name, covered => it.covered, blocks => it.blocks };
    let rows = Vec::from_iter(least_reached_first(parts).into_iter().map(row));
    let values = context! {
        task => task.id,
        title => task_title(&task),
        sources => report.sources,
        file, covered, blocks, rows, no_source,
    };
    Ok(PageResponse::Page("coverage.html", values))
}
