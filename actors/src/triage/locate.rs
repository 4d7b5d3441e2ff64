//! Finds a report in a kernel's source. The `triage` command and TriageActor share it.

use std::ops::RangeInclusive;

use abaci_csource::Source;
use abaci_events::{Guilty, SourceFrame};
use abaci_report::{Frame, Place, Report, Symbols, is_helper};
use abaci_runtime::Result;

/// How far down a stack the guilty file is looked for.
const DEPTH: usize = 6;

pub struct Located {
    /// The report's text, with files and lines where they are known.
    pub text: String,
    pub stack: Vec<SourceFrame>,
    pub guilty: Guilty,
    /// The guilty line, or failing that its function.
    pub lines: Option<RangeInclusive<u32>>,
}

pub fn locate(
    report: &Report,
    symbols: Option<&Symbols>,
    source: Option<&Source<'_>>,
) -> Result<Located> {
    let (text, symbolised) =
        symbols.map_or((report.text.clone(), 0), |it| it.symbolise(&report.text));
    let again = abaci_report::parse(text.as_bytes()).filter(|_| symbolised > 0);
    let frames = &again.as_ref().unwrap_or(report).stack;
    let in_tree = |place: &Place| source.and_then(|it| it.resolve(&place.file));
    let framed = |function: Option<&String>, place: Option<&Place>, inlined| SourceFrame {
        function: function.cloned(),
        file: place.map(|place| in_tree(place).unwrap_or(place.file.clone())),
        line: place.map(|place| place.line),
        inlined,
    };
    let unfolded = |frame: &Frame| {
        let inlined =
            frame.inlined.iter().map(|it| framed(it.function.as_ref(), Some(&it.place), true));
        Vec::from_iter(inlined.chain([framed(Some(&frame.function), frame.place.as_ref(), false)]))
    };
    let stack: Vec<SourceFrame> = frames.iter().flat_map(unfolded).collect();

    // A header's code does what its caller tells it to, as a helper's does.
    let is_guilty = |frame: &SourceFrame| {
        frame.file.as_ref().is_some_and(|it| !it.ends_with(".h"))
            && !frame.function.as_deref().is_some_and(is_helper)
    };
    let site = report.clues.site.as_ref().map(|site| framed(None, Some(site), false));
    let is_placed = frames.first().is_some_and(|frame| frame.place.is_some());
    let placed = stack.iter().filter(|_| is_placed).chain(&site).find(|it| is_guilty(it));
    let mut guilty = Guilty::default();
    let mut lines = None;
    if let Some(frame) = placed {
        (guilty.guilty_file, guilty.guilty_line, lines) =
            (frame.file.clone(), frame.line, frame.line.map(|it| it..=it));
    } else if let Some(source) = source {
        // A caller's file is no guess at that of a function which the tree does not have.
        let names = &report.frames[..report.frames.len().min(DEPTH)];
        (guilty.guilty_file, lines) = source
            .definitions(names)?
            .into_iter()
            .next()
            .flatten()
            .map(|it| (it.file, it.lines))
            .unzip();
    }
    if let Some((source, file)) =
        source.and_then(|it| Some((it, it.resolve(guilty.guilty_file.as_ref()?)?)))
    {
        let upkeep = source.upkeep(&file);
        (guilty.subsystem, guilty.maintainers, guilty.lists) =
            (upkeep.subsystem, upkeep.maintainers, upkeep.lists);
    }
    Ok(Located { text, stack, guilty, lines })
}
