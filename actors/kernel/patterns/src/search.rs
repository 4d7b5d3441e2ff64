//! Searches the library. Each match is scored from 0 to 1, so that a fixed threshold can be used.

use std::ops::Bound;

use abaci_process::Result;
use tantivy::{
    TantivyDocument, Term,
    collector::TopDocs,
    query::{BooleanQuery, BoostQuery, ConstScoreQuery, Occur, RangeQuery, TermQuery},
    schema::{Field, IndexRecordOption, Value},
};

use crate::{Keys, Library, Pattern};

/// The default minimum similarity. For a query with function names, a match on the kind of damage
/// alone, or on words alone, scores below it.
pub const THRESHOLD: f32 = 0.35;
/// The weights of the three kinds of keys. They add up to 1.
const STACK_WEIGHT: f32 = 0.5;
const WORDS_WEIGHT: f32 = 0.3;
const DAMAGE_WEIGHT: f32 = 0.2;
/// Each function of a crash has this fraction of the weight of the function before it.
const DECAY: f32 = 0.6;
const MAX_TERMS: usize = 64;
const CANDIDATES: usize = 50;

#[derive(Debug)]
pub struct Query<'a> {
    pub keys: &'a Keys,
    pub threshold: f32,
    pub limit: usize,
    /// Fixes committed after this Unix time are ignored.
    pub until: Option<i64>,
}

#[derive(Debug)]
pub struct Match {
    pub similarity: f32,
    pub pattern: Pattern,
}

impl Library {
    /// Returns the matching fixes, most similar first.
    pub fn search(&self, query: &Query<'_>) -> Result<Vec<Match>> {
        let (searcher, fields, keys) = (self.searcher()?, self.fields, query.keys);
        // Rare keys weigh more. A key that no fix has weighs as much as the rarest.
        let shares = |field: Field, keys: Vec<&String>, decay: f32, whole: f32| {
            let (mut terms, all) = (Vec::new(), searcher.num_docs() as f32);
            for (at, key) in (0..).zip(keys.into_iter().take(MAX_TERMS)) {
                let term = Term::from_field_text(field, key);
                let frequency = searcher.doc_freq(&term).map_err(self.failed())? as f32;
                terms.push((term, decay.powi(at) * (1.0 + all.max(1.0) / frequency.max(1.0)).ln()));
            }
            let sum: f32 = terms.iter().map(|it| it.1).sum();
            Ok(Vec::from_iter(terms.into_iter().map(|(term, weight)| (term, whole * weight / sum))))
        };
        // If the query names no function, scale up words and damage so that the score can still
        // reach 1.
        let scale =
            if keys.functions.is_empty() { 1.0 / (WORDS_WEIGHT + DAMAGE_WEIGHT) } else { 1.0 };
        let terms: Result<Vec<_>> = Result::from_iter([
            shares(fields.function, keys.functions.iter().collect(), DECAY, STACK_WEIGHT),
            shares(fields.word, keys.words.iter().collect(), 1.0, scale * WORDS_WEIGHT),
            shares(fields.damage, keys.damage.iter().collect(), 1.0, scale * DAMAGE_WEIGHT),
        ]);
        let clause = |(term, share): (Term, f32)| {
            let has = Box::new(TermQuery::new(term, IndexRecordOption::Basic));
            (
                Occur::Should,
                Box::new(ConstScoreQuery::new(has, share)) as Box<dyn tantivy::query::Query>,
            )
        };
        let similar = BooleanQuery::new(terms?.into_iter().flatten().map(clause).collect());
        let until =
            Bound::Included(Term::from_field_i64(fields.time, query.until.unwrap_or(i64::MAX)));
        let in_time = BoostQuery::new(Box::new(RangeQuery::new(Bound::Unbounded, until)), 0.0);
        let mut all = vec![(Occur::Must, Box::new(similar) as Box<dyn tantivy::query::Query>)];
        if query.until.is_some() {
            all.push((Occur::Must, Box::new(in_time)));
        }
        let best = TopDocs::with_limit(CANDIDATES.max(query.limit)).order_by_score();
        let found = searcher.search(&BooleanQuery::new(all), &best).map_err(self.failed())?;

        let mut matches = Vec::new();
        for (similarity, address) in found.into_iter().filter(|it| it.0 >= query.threshold) {
            let document: TantivyDocument = searcher.doc(address).map_err(self.failed())?;
            let json =
                document.get_first(fields.pattern).and_then(|it| it.as_str()).unwrap_or_default();
            let pattern: Pattern = serde_json::from_str(json).map_err(self.failed())?;
            matches.push(Match { similarity: similarity.min(1.0), pattern });
        }
        matches.sort_by(|a, b| {
            b.similarity.total_cmp(&a.similarity).then(b.pattern.time.cmp(&a.pattern.time))
        });
        matches.truncate(query.limit);
        Ok(matches)
    }
}
