//! One line of a stack trace, as the kernel prints it or as a symboliser rewrites it.

use std::{fmt, sync::LazyLock};

use regex::Regex;

use crate::regex;

/// The kernel's own limit for a symbol.
const LONGEST_NAME: usize = 512;
pub(crate) const MOST_INLINED: usize = 16;

/// The function, with the suffix that a compiler gives a copy or a piece of it.
pub(crate) static SYMBOL: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?x)^(?<lead> (?:\[<[^>]*>\]:?\s*)? (?<pointer>RIP:\s*(?:0010:)?|pc\s*:\s*)? (?:\[<[^>]*>\]\s*)? )
          (?<symbol> (?<function>[A-Za-z_][A-Za-z0-9_]*) [A-Za-z0-9_.$]* )
          (?:\+0x(?<offset>[[:xdigit:]]+) /0x(?<size>[[:xdigit:]]+))? (?<rest>.*)",
    )
});
static PLACE: LazyLock<Regex> =
    LazyLock::new(|| regex(r"([A-Za-z0-9_./+-]{1,300}\.(?:[chS]|rs)):([0-9]+)(?::([0-9]+))?"));
static MODULE: LazyLock<Regex> = LazyLock::new(|| regex(r"\[([\w-]+)(?: [[:xdigit:]]+)?\]"));

/// A line of source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub file: String,
    pub line: u32,
    pub column: Option<u32>,
}

/// Where an instruction is in the machine code of its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spot {
    pub offset: u32,
    /// Of the function.
    pub size: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// Without a compiler's suffix.
    pub function: String,
    pub spot: Option<Spot>,
    pub module: Option<String>,
    pub place: Option<Place>,
    /// The functions that were inlined into it here, innermost first.
    pub inlined: Vec<Inlined>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inlined {
    /// `decode_stacktrace.sh` does not give it.
    pub function: Option<String>,
    pub place: Place,
}

pub(crate) enum Traced {
    /// A return address.
    Call(Frame),
    /// The instruction that faulted or was interrupted.
    Pointer(Frame),
    /// It belongs to the next frame.
    Inlined(Inlined),
}

impl Place {
    pub(crate) fn all_in(text: &str) -> impl Iterator<Item = Self> {
        PLACE.captures_iter(text).filter_map(|found| {
            let column = found.get(3).and_then(|it| it.as_str().parse().ok());
            let file = found[1].trim_start_matches("./").into();
            Some(Self { file, line: found[2].parse().ok()?, column })
        })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

impl Traced {
    /// What the unwinder only guesses at, which it marks with `?` or `(L)`, is no frame.
    pub(crate) fn of(text: &str) -> Option<Self> {
        let found = SYMBOL.captures(text)?;
        let number = |name| u32::from_str_radix(found.name(name)?.as_str(), 16).ok();
        let spot = number("offset").zip(number("size")).map(|(offset, size)| Spot { offset, size });
        let (function, rest) = (found["function"].to_owned(), &found["rest"]);
        let starts_with_place = || {
            let next = rest.strip_prefix(' ').map(|it| it.trim_start_matches([' ', '(']));
            next.is_some_and(|it| {
                it.starts_with("??:") || PLACE.find(it).is_some_and(|it| it.start() == 0)
            })
        };
        let is_frame = spot.is_some() || starts_with_place();
        if !is_frame || rest.ends_with("(L)") || function.len() > LONGEST_NAME {
            return None;
        }
        let mut places: Vec<Place> = Place::all_in(rest).collect();
        let place = places.pop();
        if rest.contains("[inline]") {
            return Some(Self::Inlined(Inlined { function: Some(function), place: place? }));
        }
        let module = MODULE.captures(rest).map(|it| it[1].to_owned());
        let inlined = places
            .into_iter()
            .take(MOST_INLINED)
            .map(|place| Inlined { function: None, place })
            .collect();
        let frame = Frame { function, spot, module, place, inlined };
        Some(if found.name("pointer").is_some() { Self::Pointer(frame) } else { Self::Call(frame) })
    }
}

impl Frame {
    /// The frame that follows `mark` in a line.
    pub(crate) fn after(mark: &str, text: &str) -> Option<Self> {
        match Traced::of(text.split_once(mark)?.1)? {
            Traced::Call(frame) => Some(frame),
            _ => None,
        }
    }
}
