//! Asks the model for better descriptions, and keeps them only if they parse and cover no less.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use abaci_clients::Prompt;
use abaci_csource::Source;
use abaci_events::job::{Refine, Refined};
use abaci_fuzzer::{BlockMap, Campaign, News};
use abaci_runtime::Result;
use abaci_syzlang::Library;
use abaci_vm::Guest;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::common::{convert, guests::Image, job::Job};

const TRIAL: Duration = Duration::from_secs(20);
/// In bytes. Together they suit a model with a context of 16,000 tokens.
const MOST_DESCRIPTIONS: usize = 16_000;
const MOST_SOURCE: usize = 16_000;
const LONGEST_FUNCTION: usize = 4000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Refinement {
    #[schemars(length(max = 12))]
    declarations: Vec<String>,
}

pub(super) fn refine(job: &mut Job, work: &Refine) -> Result<Refined> {
    let rejected = |reason: String| Ok(Refined::Rejected { reason });
    let (host, cancel) = (job.host.clone(), job.cancel.clone());
    let Some(model) = &host.model else { return rejected("this worker has no model".into()) };
    let (library, image) =
        (convert::library(&job.get(&work.syzlang)?)?, Image::of(job, &work.kernel, Vec::new())?);
    let map: Arc<BlockMap> = Arc::new(job.read(&work.blocks, "the map of blocks")?);
    let trial = |job: &Job, library: &Library| match image.boot(job, 1)? {
        Ok(guest) => reach(job, library, &map, guest),
        Err(_) => Ok(BTreeSet::new()),
    };
    let before = trial(job, &library)?;

    let text = library.text();
    let shown = &text[..text.floor_char_boundary(MOST_DESCRIPTIONS)];
    let material =
        format!("Descriptions:\n{shown}\n\nSource:\n{}", uncovered(job, work, &map, &before)?);
    let prompt = Prompt { instructions: include_str!("refine.txt"), material, most_tokens: 2000 };
    let declarations = match model.ask::<Refinement>(&prompt, job, &cancel)? {
        Ok(refinement) => refinement.declarations.join("\n"),
        Err(why) => return rejected(why),
    };
    let amended = match library.amended(&declarations) {
        Ok(amended) if amended.text() == text => {
            return rejected("the model changed nothing".into());
        }
        Ok(amended) => amended,
        Err(error) => {
            return rejected(format!("the model's syzlang does not parse: {}", error.problem));
        }
    };
    let (before, after) = (before.len() as u64, trial(job, &amended)?.len() as u64);
    if after < before.max(1) {
        return rejected(format!("coverage fell from {before} blocks to {after}"));
    }
    Ok(Refined::Kept { syzlang: job.put(amended.text())?, before, after })
}

fn reach(job: &Job, library: &Library, map: &Arc<BlockMap>, guest: Guest) -> Result<BTreeSet<u32>> {
    let mut campaign = Campaign::default();
    campaign.map = Some(map.clone());
    campaign.run(&convert::loaded(library)?, vec![guest], 0, TRIAL, |news| match news {
        News::Crash(found) => Ok(job.note_found(&found)?),
        _ => Ok(()),
    })?;
    Ok(campaign.blocks())
}

/// The functions that programs enter and get least far in.
fn uncovered(job: &Job, work: &Refine, map: &BlockMap, reached: &BTreeSet<u32>) -> Result<String> {
    let (store, commit) = job.fetch(&work.spec.repo, &work.spec.commit)?;
    let source = Source::of_commit(&store, commit, convert::arch(work.spec.recipe.arch))?;
    let files = map.covered(reached);
    let functions = files.iter().flat_map(|file| file.functions.iter().map(move |it| (file, it)));
    let mut functions: Vec<_> =
        functions.filter(|(_, it)| (1..it.blocks).contains(&it.covered)).collect();
    functions.sort_by_key(|(_, it)| std::cmp::Reverse(it.blocks - it.covered));
    let mut shown = String::new();
    for (file, function) in functions.into_iter().take(40) {
        let text = source.file(&file.name).unwrap_or_default();
        let code = abaci_describe::function_source(&text, &function.name).unwrap_or_default();
        let code = &code[..code.floor_char_boundary(LONGEST_FUNCTION)];
        if shown.len() + code.len() < MOST_SOURCE {
            shown += &format!("{code}\n\n");
        }
    }
    Ok(shown)
}
