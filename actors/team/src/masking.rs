//! Keeps an owner's other bugs out of what an invitee reads.
//!
//! The analysis of one bug meets others, and names them in checks, notes and reasons. So the masking
//! works on the JSON of a case or an event, where it finds every such text, whichever field holds it.

use std::{borrow::Cow, collections::BTreeSet};

use abaci_events::{BugId, Report, Thing, UserId};
use abaci_replay::Grouping;
use abaci_rules::Case;
use serde_json::{Value, json};

use crate::View;

const MASK: &str = "[a bug that is not shared with you]";

/// The ids and titles of bugs that a viewer is not shown.
#[derive(Default)]
struct Unshared<'a> {
    ids: Vec<String>,
    titles: BTreeSet<&'a str>,
}

impl<'a> View<'a> {
    /// Masks what names an unshared bug of the owner's, and says whether there was any.
    pub fn mask(&self, owner: &UserId, json: &mut Value) -> bool {
        !self.sees_all_of(owner) && self.unshared_in(owner, json).mask(json)
    }

    /// It gives nothing, and never the unmasked case, if the masked one cannot be read back.
    pub(crate) fn masked_case<'c>(&self, owner: &UserId, case: &'c Case) -> Option<Cow<'c, Case>> {
        if self.sees_all_of(owner) {
            return Some(Cow::Borrowed(case));
        }
        let mut json = json!(case);
        match self.mask(owner, &mut json) {
            true => serde_json::from_value(json).ok().map(Cow::Owned),
            false => Some(Cow::Borrowed(case)),
        }
    }

    /// These come from the registry, and not from a case.
    pub(crate) fn mask_relations(&self, owner: &UserId, grouping: &mut Grouping) {
        let is_unshared = |bug: &mut BugId| !self.shows(Thing::Bug(*bug));
        grouping.compared.retain_mut(|it| !is_unshared(&mut it.bug));
        grouping.regression_of.take_if(is_unshared);
        grouping.returned_as.take_if(is_unshared);
        let is_split = grouping.split_from.take_if(is_unshared).is_some();
        grouping.apart.take_if(|it| is_split || self.mask(owner, &mut json!(it)));
    }

    /// Those that the JSON mentions. A title that a shown bug also has is no secret.
    fn unshared_in(&self, owner: &UserId, json: &Value) -> Unshared<'a> {
        let (registry, mut texts) = (self.state.registry(), BTreeSet::new());
        collect_texts(json, &mut texts);
        let text = Vec::from_iter(texts).join("\n");
        let (mut unshared, mut shown) = (Unshared::default(), BTreeSet::new());
        for entry in registry.entries().filter(|entry| entry.scope.0 == *owner) {
            let titles = registry.guises_of(entry).map(|guise| guise.report.title.as_str());
            let titles = Vec::from_iter(titles.filter(|it| !it.is_empty() && text.contains(it)));
            let id = Some(entry.id.to_string()).filter(|id| text.contains(id));
            if titles.is_empty() && id.is_none() {
                continue;
            } else if self.shows(Thing::Bug(entry.id)) {
                shown.extend(titles);
            } else {
                unshared.ids.extend(id);
                unshared.titles.extend(titles);
            }
        }
        unshared.titles.retain(|title| !shown.contains(title));
        unshared
    }
}

fn collect_texts<'a>(json: &'a Value, texts: &mut BTreeSet<&'a str>) {
    match json {
        Value::String(text) => drop(texts.insert(text)),
        Value::Array(items) => items.iter().for_each(|it| collect_texts(it, texts)),
        Value::Object(fields) => fields.values().for_each(|it| collect_texts(it, texts)),
        _ => {}
    }
}

impl Unshared<'_> {
    fn mask(&self, json: &mut Value) -> bool {
        let is_report = json["frames"].is_array()
            && json["title"].as_str().is_some_and(|it| self.titles.contains(it));
        if is_report {
            *json = json!(Report { title: MASK.into(), ..Report::default() });
            return true;
        }
        match json {
            Value::String(text) => self.mask_text(text),
            Value::Array(items) => {
                items.iter_mut().filter_map(|it| self.mask(it).then_some(())).count() > 0
            }
            Value::Object(fields) => {
                let masked =
                    fields.iter_mut().filter_map(|(name, it)| self.mask(it).then(|| name.clone()));
                let mut masked = BTreeSet::from_iter(masked);
                // The log of such a check is the console output of the other bug.
                if masked.contains("summary") {
                    fields.remove("log");
                }
                // A judgement that stands beside another bug's id is about that bug.
                let has_id = fields.values().any(|it| self.ids.iter().any(|id| it == id));
                if let Some(reason) =
                    fields.get_mut("judgement").and_then(|it| it.get_mut("reason"))
                    && has_id
                {
                    *reason = MASK.into();
                    masked.insert("judgement".into());
                }
                !masked.is_empty()
            }
            _ => false,
        }
    }

    /// An id alone opens nothing, but a sentence with one goes on to describe that bug.
    fn mask_text(&self, text: &mut String) -> bool {
        let before = text.clone();
        if self.ids.iter().any(|id| text.contains(id) && text != id) {
            *text = MASK.into();
        }
        // A title may be the start of a longer one, which comes later in this order.
        for title in self.titles.iter().rev() {
            let goes_on = |at: &usize| {
                text[at + title.len()..].starts_with(|c: char| c.is_alphanumeric() || c == '_')
            };
            let places = text.match_indices(title).map(|(at, _)| at).filter(|at| !goes_on(at));
            for at in Vec::from_iter(places).into_iter().rev() {
                text.replace_range(at..at + title.len(), MASK);
            }
        }
        *text != before
    }
}
