//! Keeps an owner's other bugs out of what an invitee reads.
//!
//! The analysis of one bug can meet other bugs, and then names them in checks, notes and reasons.
//! Masking works on the JSON of a case or an event, so it finds such a text in any field.

use abaci_messages::{Text, message};
use std::{borrow::Cow, collections::BTreeSet};

use abaci_events::{BugId, Report, TaskOrBug, UserId};
use abaci_replay::Grouping;
use abaci_rules::Case;
use serde_json::{Value, json};

use crate::View;

fn mask_message() -> Text {
    message!(note_unshared_bug)
}

/// The ids and titles of bugs that a viewer is not shown.
#[derive(Default)]
struct Unshared<'a> {
    ids: Vec<String>,
    titles: BTreeSet<&'a str>,
}

impl<'a> View<'a> {
    /// Hides every mention of the owner's unshared bugs in `json`, and returns whether there was
    /// any.
    pub fn mask(&self, owner: &UserId, json: &mut Value) -> bool {
        !self.sees_all_of(owner) && self.unshared_in(owner, json).mask(json)
    }

    /// The case as the viewer may see it. If the masked JSON cannot be read back, this returns
    /// `None` and never the unmasked case.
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

    /// Removes links to unshared bugs. They come from the registry, so `masked_case` does not cover
    /// them.
    pub(crate) fn mask_relations(&self, owner: &UserId, grouping: &mut Grouping) {
        let is_unshared = |bug: &mut BugId| !self.shows(TaskOrBug::Bug(*bug));
        grouping.compared.retain_mut(|it| !is_unshared(&mut it.bug));
        grouping.regression_of.take_if(is_unshared);
        grouping.returned_as.take_if(is_unshared);
        let is_split = grouping.split_from.take_if(is_unshared).is_some();
        grouping.apart.take_if(|it| is_split || self.mask(owner, &mut json!(it)));
    }

    /// Finds the unshared bugs that `json` mentions. A title is not secret if a visible bug has it
    /// too.
    fn unshared_in(&self, owner: &UserId, json: &Value) -> Unshared<'a> {
        let (registry, mut texts) = (self.state.registry(), BTreeSet::new());
        collect_texts(json, &mut texts);
        let text = Vec::from_iter(texts).join("\n");
        let (mut unshared, mut shown) = (Unshared::default(), BTreeSet::new());
        for entry in registry.entries().filter(|entry| entry.scope.0 == *owner) {
            let titles = registry.variants_of(entry).map(|variant| variant.report.title.as_str());
            let titles = Vec::from_iter(titles.filter(|it| !it.is_empty() && text.contains(it)));
            let id = Some(entry.id.to_string()).filter(|id| text.contains(id));
            if titles.is_empty() && id.is_none() {
                continue;
            } else if self.shows(TaskOrBug::Bug(entry.id)) {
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
            *json = json!(Report { title: mask_message().to_string(), ..Report::default() });
            return true;
        }
        if json["code"].is_string() && json["args"].is_object() {
            return self.mask_in_message(json);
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
                // If a check's summary names another bug, the check's log is that bug's console
                // output.
                if masked.contains("summary") {
                    fields.remove("log");
                }
                // A judgement that stands beside another bug's id is about that bug.
                let has_id = fields.values().any(|it| self.ids.iter().any(|id| it == id));
                if let Some(reason) =
                    fields.get_mut("judgement").and_then(|it| it.get_mut("reason"))
                    && has_id
                {
                    *reason = json!(mask_message());
                    masked.insert("judgement".into());
                }
                !masked.is_empty()
            }
            _ => false,
        }
    }

    /// A message that holds an id describes that bug, so all of it is hidden. A title is hidden alone.
    fn mask_in_message(&self, json: &mut Value) -> bool {
        let mut texts = BTreeSet::new();
        collect_texts(json, &mut texts);
        let has_id = texts.iter().any(|text| self.ids.iter().any(|id| text.contains(id)));
        if has_id || json.as_str().is_some_and(|text| self.titles.contains(text)) {
            *json = json!(mask_message());
            return true;
        }
        let mask = |found: bool, inner: &mut Value| self.mask_in_message(inner) | found;
        match json {
            Value::String(text) => self.mask_text(text),
            Value::Array(items) => items.iter_mut().fold(false, mask),
            Value::Object(fields) => fields.values_mut().fold(false, mask),
            _ => false,
        }
    }

    /// A bare id reveals nothing, so it stays. A sentence that holds an id describes that bug, so
    /// all of it is hidden.
    fn mask_text(&self, text: &mut String) -> bool {
        let before = text.clone();
        if self.ids.iter().any(|id| text.contains(id) && text != id) {
            *text = mask_message().to_string();
        }
        // One title may be a prefix of another. In reverse order, the longer one is replaced first.
        for title in self.titles.iter().rev() {
            let goes_on = |at: &usize| {
                text[at + title.len()..].starts_with(|c: char| c.is_alphanumeric() || c == '_')
            };
            let places = text.match_indices(title).map(|(at, _)| at).filter(|at| !goes_on(at));
            for at in Vec::from_iter(places).into_iter().rev() {
                text.replace_range(at..at + title.len(), &mask_message().to_string());
            }
        }
        *text != before
    }
}
