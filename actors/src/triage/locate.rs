//! Maps a crash report to files and lines of the kernel's source. The `triage` command and
//! TriageActor share this code.

use std::ops::RangeInclusive;

use abaci_csource::Source;
use abaci_events::{GuiltyFile, SourceFrame};
use abaci_report::{Frame, Place, Report, Symbols, is_helper};
use abaci_runtime::Result;

/// How many frames of a stack are searched for the guilty file.
const MAX_FRAMES: usize = 6;

pub struct Located {
    /// The report's text, with files and lines where they are known.
    pub text: String,
    pub stack: Vec<SourceFrame>,
    pub guilty: GuiltyFile,
    /// The guilty line, or the lines of the guilty function if the exact line is not known.
    pub lines: Option<RangeInclusive<u32>>,
}

pub fn locate(
    report: &Report,
    symbols: Option<&Symbols>,
    source: Option<&Source<'_>>,
) -> Result<Located> {
    let (text, symbolised) =
        symbols.map_or((report.text.clone(), 0), |it| it.symbolise(&report.text));
    let reparsed = abaci_report::parse(text.as_bytes()).filter(|_| symbolised > 0);
    let frames = &reparsed.as_ref().unwrap_or(report).stack;
    let in_tree = |place: &Place| source.and_then(|it| it.resolve(&place.file));
    let source_frame = |function: Option<&String>, place: Option<&Place>, inlined| SourceFrame {
        function: function.cloned(),
        file: place.map(|place| in_tree(place).unwrap_or(place.file.clone())),
        line: place.map(|place| place.line),
        inlined,
    };
    let with_inlined = |frame: &Frame| {
        let inlined = frame
            .inlined
            .iter()
            .map(|it| source_frame(it.function.as_ref(), Some(&it.place), true));
        Vec::from_iter(inlined.chain([source_frame(
            Some(&frame.function),
            frame.place.as_ref(),
            false,
        )]))
    };
    let stack: Vec<SourceFrame> = frames.iter().flat_map(with_inlined).collect();

    // Code in a header or a helper only does what its caller asks, so the caller is blamed.
    let is_guilty = |frame: &SourceFrame| {
        frame.file.as_ref().is_some_and(|it| !it.ends_with(".h"))
            && !frame.function.as_deref().is_some_and(is_helper)
    };
    let site = report.clues.site.as_ref().map(|site| source_frame(None, Some(site), false));
    let is_placed = frames.first().is_some_and(|frame| frame.place.is_some());
    let placed = stack.iter().filter(|_| is_placed).chain(&site).find(|it| is_guilty(it));
    let mut guilty = GuiltyFile::default();
    let mut lines = None;
    if let Some(frame) = placed {
        (guilty.guilty_file, guilty.guilty_line, lines) =
            (frame.file.clone(), frame.line, frame.line.map(|it| it..=it));
    } else if let Some(source) = source {
        // Only the top function counts. If the tree does not define it, its caller's file would be
        // a wrong guess.
        let names = &report.frames[..report.frames.len().min(MAX_FRAMES)];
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
        let ownership = source.ownership(&file);
        (guilty.subsystem, guilty.maintainers, guilty.lists) =
            (ownership.subsystem, ownership.maintainers, ownership.lists);
    }
    Ok(Located { text, stack, guilty, lines })
}
