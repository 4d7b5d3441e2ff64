//! Resolves declarations into calls, structs and unions by looking up every name.

use std::collections::{BTreeMap, BTreeSet};

use abaci_messages::{Text, message};
use abaci_vm::pseudo_call;

use super::{
    Condition, Descriptions, Direction, Field, Meaning, Record, Resource, ResourceId, SyntaxError,
    Syscall, Type, TypeId,
    parse::{Body, Declaration, Member, Term},
};
use crate::{constants::literal, names::NETLINK_SOCKET};

const MAX_RECORD_DEPTH: usize = 200;
/// If a root resource's name has this prefix, programs pick its values and those of its
/// descendants.
const CHOSEN_PREFIX: &str = "chosen";
const MAX_PARAMETERS: usize = 6;
/// Templates can expand without end. All of syzkaller's descriptions together have about a fifth of
/// this number of types.
const MAX_TYPES: usize = 1 << 20;
const MAX_INSTANCE_NAME_LEN: usize = 4096;

/// Why a call cannot be used.
#[derive(Clone, Debug)]
pub(super) enum Problem {
    Syntax(SyntaxError),
    /// The text is valid, but this kernel or engine lacks something that it needs.
    Unavailable {
        line: usize,
        reason: Text,
    },
}

impl From<Problem> for SyntaxError {
    fn from(problem: Problem) -> Self {
        match problem {
            Problem::Syntax(error) => error,
            Problem::Unavailable { line, reason } => Self { line, problem: reason.to_string() },
        }
    }
}

pub(super) type Result<T> = std::result::Result<T, Problem>;

impl Term {
    pub(super) fn error<T>(&self, problem: impl Into<String>) -> Result<T> {
        Err(Problem::Syntax(SyntaxError { line: self.line, problem: problem.into() }))
    }

    pub(super) fn unavailable<T>(&self, reason: Text) -> Result<T> {
        Err(Problem::Unavailable { line: self.line, reason })
    }

    pub(super) fn argument(&self, at: usize) -> Result<&Term> {
        let missing = || self.error(format!("{} needs {} arguments", self.head, at + 1));
        self.arguments.get(at).map_or_else(missing, Ok)
    }

    pub(super) fn direction(&self) -> Option<Direction> {
        match self.head.as_str() {
            "in" => Some(Direction::In),
            "out" => Some(Direction::Out),
            "inout" => Some(Direction::InOut),
            _ => None,
        }
    }

    pub(super) fn path(&self) -> Vec<String> {
        [&self.head].into_iter().chain(&self.colons).cloned().collect()
    }

    /// Returns this term with each parameter of `template` replaced by the matching argument of
    /// `given`.
    fn instantiate(&self, template: &Term, given: &Term) -> Self {
        let value = |name: &String| {
            given.arguments.get(template.arguments.iter().position(|it| it.head == *name)?)
        };
        let mut term = value(&self.head)
            .cloned()
            .unwrap_or(Term { line: self.line, ..Term::word(&self.head) });
        term.colons
            .extend(self.colons.iter().map(|it| value(it).map_or(it, |it| &it.head).clone()));
        term.arguments.extend(self.arguments.iter().map(|it| it.instantiate(template, given)));
        term
    }
}

pub(super) struct Resolver<'a> {
    pub(super) resolved: Descriptions,
    declared: BTreeMap<&'a str, &'a Declaration>,
    /// Sets are kept apart, because a set and a type may have the same name.
    pub(super) sets: BTreeMap<&'a str, &'a Declaration>,
    /// Whether a flag or a union option that needs something unavailable is skipped. Otherwise the
    /// whole call fails to resolve.
    pub(super) is_lenient: bool,
    resources: BTreeMap<String, ResourceId>,
    records: BTreeMap<String, Result<TypeId>>,
    /// The records that were referred to while they were still being resolved.
    unfinished_uses: BTreeSet<TypeId>,
    /// The stack of records and aliases that are being resolved, with `None` for each pointer
    /// between them.
    pub(super) path: Vec<Option<String>>,
}

impl<'a> Resolver<'a> {
    /// If two declarations have the same name, the later one is used.
    pub(super) fn new(
        declarations: impl Iterator<Item = &'a Declaration>,
        constants: BTreeMap<String, u64>,
        is_lenient: bool,
    ) -> Self {
        let is_type = |it: &&Declaration| {
            !matches!(it.body, Body::Call { .. } | Body::Define(_) | Body::Include | Body::Meta)
        };
        let named = declarations.filter(is_type).map(|it| (it.name.head.as_str(), it));
        let (sets, declared) = named.partition(|(_, it)| matches!(it.body, Body::Set(_)));
        let (resources, records, unfinished_uses, path) = Default::default();
        let resolved = Descriptions { constants, ..Descriptions::default() };
        let mut resolver = Self {
            resolved,
            declared,
            sets,
            is_lenient,
            resources,
            records,
            unfinished_uses,
            path,
        };
        // Resolve `fd` first, so that its id is `ResourceId::FD`.
        let _ = resolver.resource(&Term::word("fd"));
        resolver
    }

    pub(super) fn declaration(&self, name: &str) -> Option<&'a Declaration> {
        self.declared.get(name).copied()
    }

    pub(super) fn resource(&mut self, name: &Term) -> Result<Option<ResourceId>> {
        let Some(Declaration { body: Body::Resource { base, special }, .. }) =
            self.declaration(&name.head)
        else {
            return Ok(None);
        };
        if let Some(id) = self.resources.get(&name.head) {
            return Ok(Some(*id));
        }
        let parent = self.within(name, name.head.clone(), |it| it.resource(base))?;
        let mut special: Vec<u64> =
            special.iter().filter_map(|it| self.number(it, &it.head).ok()).collect();
        let (format, is_chosen) = match parent.map(|parent| &self.resolved.resources[parent.0]) {
            Some(parent) => {
                special.extend(parent.special.iter().filter(|_| !parent.is_chosen));
                (parent.format, parent.is_chosen)
            }
            None => (self.format(base)?, name.head.starts_with(CHOSEN_PREFIX)),
        };
        let id = ResourceId(self.resolved.resources.len());
        let resource = Resource { name: name.head.clone(), parent, format, special, is_chosen };
        self.resolved.resources.push(resource);
        self.resources.insert(name.head.clone(), id);
        Ok(Some(id))
    }

    /// Resolves one call, or returns `None` if it is marked `disabled` or `automatic`. A
    /// pseudo-call that the executor lacks gets no number.
    pub(super) fn call(&mut self, call: &Declaration) -> Result<Option<Syscall>> {
        let Declaration { name, body: Body::Call { parameters, returns, attributes } } = call
        else {
            return Ok(None);
        };
        if attributes.iter().any(|it| ["disabled", "automatic"].contains(&it.head.as_str())) {
            return Ok(None);
        }
        self.path.clear();
        let fields = self.fields(parameters)?;
        let fits = |it: &Field| {
            matches!(
                self.resolved.ty(it.ty),
                Type::Integer { .. } | Type::Pointer { .. } | Type::Pages(_)
            )
        };
        let system_call = name.head.split('$').next().unwrap_or_default();
        let is_pseudo = system_call.starts_with("syz_");
        if fields.len() > MAX_PARAMETERS && !is_pseudo || !fields.iter().all(fits) {
            return name.error(format!("a call takes up to {MAX_PARAMETERS} integers or pointers"));
        }
        for (field, member) in fields.iter().zip(parameters) {
            if let Type::Integer { meaning: Meaning::Length { of, .. }, .. } =
                self.resolved.ty(field.ty)
                && fields.iter().all(|other| other.name != of[0])
            {
                return member.ty.error(format!("there is no field {} to be the length of", of[0]));
            }
        }
        let returns = match returns {
            Some(term) => match self.add(term).map(|ty| self.resolved.ty(ty)) {
                Ok(Type::Integer { meaning: Meaning::Resource(made), .. }) => Some(*made),
                _ => return term.error(format!("there is no resource {}", term.head)),
            },
            None => None,
        };
        let first = fields.first().map(|field| self.resolved.ty(field.ty));
        let is_netlink = matches!(first, Some(Type::Integer { meaning: Meaning::Resource(fd), .. })
            if self.resolved.ancestors(*fd).any(|kind| self.resolved.resources[kind.0].name == NETLINK_SOCKET));
        let number = match is_pseudo {
            true => pseudo_call(system_call, fields.len()),
            false if is_netlink && system_call == "sendto" && fields.len() == MAX_PARAMETERS => {
                pseudo_call("syz_netlink_request", MAX_PARAMETERS)
            }
            false => Some(self.number(name, &format!("__NR_{system_call}"))?),
        };
        let is_helper = attributes.iter().any(|it| it.head == "automatic_helper");
        Ok(Some(Syscall {
            name: name.head.clone(),
            number,
            parameters: fields,
            returns,
            is_helper,
        }))
    }

    fn field(&mut self, member: &Member) -> Result<Field> {
        let condition = member.attributes.iter().find(|attribute| attribute.head == "if");
        let (ty, direction) =
            (self.add(&member.ty)?, member.attributes.iter().find_map(Term::direction));
        if let Type::Integer { meaning: Meaning::Chosen { creates, .. }, .. } =
            &mut self.resolved.types[ty.0]
        {
            *creates = direction == Some(Direction::InOut);
        }
        Ok(Field {
            name: member.name.clone(),
            ty,
            direction,
            condition: condition.map(|it| self.condition(it.argument(0)?)).transpose()?,
        })
    }

    fn fields(&mut self, members: &[Member]) -> Result<Vec<Field>> {
        members.iter().map(|member| self.field(member)).collect()
    }

    fn condition(&self, term: &Term) -> Result<Condition> {
        let operate: fn(u64, u64) -> u64 = match term.head.as_str() {
            "value" => return Ok(Condition::Field(term.argument(0)?.path())),
            "==" => |left, right| u64::from(left == right),
            "!=" => |left, right| u64::from(left != right),
            "||" => |left, right| left | right,
            "&" => |left, right| left & right,
            _ => return self.number(term, &term.head).map(Condition::Constant),
        };
        let operands = [self.condition(term.argument(0)?)?, self.condition(term.argument(1)?)?];
        Ok(Condition::Operation(operate, Box::new(operands)))
    }

    pub(super) fn number(&self, at: &Term, text: &str) -> Result<u64> {
        let value = literal(text).or_else(|| self.resolved.constants.get(text).copied());
        let value = value.or((text == "PTR_SIZE").then_some(8));
        value.map_or_else(|| at.unavailable(message!(syzlang_unknown_constant, name = text)), Ok)
    }

    pub(super) fn push_type(&mut self, ty: Type) -> TypeId {
        self.resolved.alignments.push(self.resolved.alignment_of(&ty));
        self.resolved.types.push(ty);
        TypeId(self.resolved.types.len() - 1)
    }

    pub(super) fn within<T>(
        &mut self,
        term: &Term,
        name: String,
        resolve: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.path.iter().rev().map_while(Option::as_ref).any(|outer| *outer == name) {
            return term.error(format!("{} contains itself", term.head));
        } else if self.path.len() > MAX_RECORD_DEPTH || name.len() > MAX_INSTANCE_NAME_LEN {
            return term.error(format!("types are nested more than {MAX_RECORD_DEPTH} deep"));
        } else if self.resolved.types.len() > MAX_TYPES {
            return term.error(format!("the templates give more than {MAX_TYPES} types"));
        }
        self.path.push(Some(name));
        let resolved = resolve(self);
        self.path.pop();
        resolved
    }

    /// Expands `term` once if it names an alias. Returns `None` otherwise.
    pub(super) fn expand_alias(&self, term: &Term) -> Option<Term> {
        let Declaration { name, body: Body::Alias(meaning) } = self.declaration(&term.head)? else {
            return None;
        };
        let mut given = term.clone();
        // A call's parameter may omit the base integer type, which then defaults to `intptr`.
        if name.arguments.get(given.arguments.len()).is_some_and(|it| it.head == "BASE") {
            given.arguments.push(Term::word("intptr"));
        }
        let mut meaning = meaning.instantiate(name, &given);
        meaning.colons.extend_from_slice(&term.colons);
        meaning.arguments.extend(term.arguments.iter().skip(name.arguments.len()).cloned());
        Some(meaning)
    }

    pub(super) fn add(&mut self, term: &Term) -> Result<TypeId> {
        if let Some(meaning) = self.expand_alias(term) {
            return self.within(term, term.to_string(), |it| it.add(&meaning));
        }
        match self.declaration(&term.head) {
            Some(declaration @ Declaration { body: Body::Record { .. }, .. }) => {
                let name = term.to_string();
                let id = self
                    .within(term, name.clone(), |it| it.record(name.clone(), term, declaration));
                id.inspect_err(|problem| drop(self.records.insert(name, Err(problem.clone()))))
            }
            _ => self.built_in(term).map(|ty| self.push_type(ty)),
        }
    }

    fn record(&mut self, key: String, given: &Term, declaration: &Declaration) -> Result<TypeId> {
        let Declaration { name, body: Body::Record { is_union, members, attributes } } =
            declaration
        else {
            return given.error(format!("there is no type {}", given.head));
        };
        if let Some(known) = self.records.get(&key) {
            self.unfinished_uses.extend(
                known.iter().filter(|id| matches!(self.resolved.ty(**id), Type::Bytes { .. })),
            );
            return known.clone();
        } else if members.is_empty() {
            return given.error(format!("{} has no fields", name.head));
        } else if let Some(last) = name.arguments.len().checked_sub(1) {
            given.argument(last)?;
        }
        let id = self.push_type(Type::VOID);
        self.records.insert(key, Ok(id));
        let instances = |terms: &[Term]| -> Vec<Term> {
            terms.iter().map(|term| term.instantiate(name, given)).collect()
        };
        let (mut fields, mut unavailable) = (Vec::new(), None);
        for Member { name: field, ty, attributes } in members {
            let (ty, attributes) = (ty.instantiate(name, given), instances(attributes));
            match self.field(&Member { name: field.clone(), ty, attributes }) {
                Ok(field) => fields.push(field),
                Err(it @ Problem::Unavailable { .. }) if *is_union && self.is_lenient => {
                    unavailable = Some(it);
                }
                Err(problem) => return Err(problem),
            }
        }
        if let Some(unavailable) = unavailable.filter(|_| fields.is_empty()) {
            return Err(unavailable);
        }
        let attributes = instances(attributes);
        let attribute = |wanted| attributes.iter().find(|attribute| attribute.head == wanted);
        let number = |wanted| {
            let range = attribute(wanted).map(|it| self.length(Some(it.argument(0)?)));
            range.transpose().map(|range| range.map(|range| *range.start()))
        };
        let (size, alignment) = (number("size")?, number("align")?.filter(|it| *it > 0));
        let is_overlay = |it: &Member| it.attributes.iter().any(|it| it.head == "out_overlay");
        let overlay = members.iter().position(is_overlay).filter(|_| !is_union);
        for field in fields.iter_mut().skip(overlay.unwrap_or(usize::MAX)) {
            field.direction = Some(Direction::Out);
        }
        let (packed, name) = (attribute("packed").is_some(), name.head.clone());
        let mut record = Record { name, fields, packed, size, alignment, overlay };
        if *is_union && attribute("varlen").is_none() {
            let sizes = record.fields.iter().filter_map(|field| self.resolved.fixed_size(field.ty));
            record.size = size.or(sizes.max());
        }
        let ty = if *is_union { Type::Union(record) } else { Type::Struct(record) };
        self.resolved.alignments[id.0] = self.resolved.alignment_of(&ty);
        self.resolved.types[id.0] = ty;
        // A record that was first reached through a pointer may contain this record by value.
        if self.unfinished_uses.remove(&id) && self.resolved.contains_itself(id) {
            self.resolved.types[id.0] = Type::VOID;
            return given.error(format!("{} contains itself", given.head));
        }
        Ok(id)
    }
}
