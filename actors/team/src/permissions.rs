//! Who may see and do what. Chat, the API, pages, files and subscriptions all ask here, and have no
//! other way to a task or a bug.

use std::{collections::BTreeSet, path::Path};

use abaci_events::{BugId, GroupId, Invitee, Role, Subscription, TaskId, Thing, UserId};
use abaci_replay::{Bug, Cases, Comment, Invitation, IssuedToken, Listing, Moment, State, Task};
use abaci_rules::{Case, TaskState};

/// A shorter prefix of an id is more likely a slip than a name.
const SHORTEST_PREFIX: usize = 4;

/// Who asks, and who hears the answer.
#[derive(Clone, Debug)]
pub struct Viewer {
    user: Option<UserId>,
    /// Whoever can reach the log directly is one, whatever their role says.
    is_operator: bool,
    group: Option<GroupId>,
}

impl Viewer {
    pub fn user(user: UserId) -> Self {
        Self { user: Some(user), is_operator: false, group: None }
    }

    pub fn operator(user: UserId) -> Self {
        Self { is_operator: true, ..Self::user(user) }
    }

    /// Whatever the speaker may see, the answers hold only what is shared with the group.
    pub fn in_group(group: GroupId, speaker: Option<UserId>) -> Self {
        Self { user: speaker, is_operator: false, group: Some(group) }
    }
}

/// Each holds the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right {
    Read,
    Discuss,
    /// Confirm, cancel, invite and withdraw.
    Control,
    /// Approve a pull request, which is the owner's alone.
    Own,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Denial {
    /// It does not exist, or is someone else's.
    Unknown,
    Ambiguous(Vec<Thing>),
    Lacks(Right),
    ReadOnly,
    OperatorsOnly,
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub(crate) state: &'a State,
    viewer: &'a Viewer,
    /// What the paths of files start with.
    results: &'a Path,
}

impl<'a> View<'a> {
    pub fn new(state: &'a State, viewer: &'a Viewer) -> Self {
        Self { state, viewer, results: state.results() }
    }

    pub fn with_files_at(self, results: &'a Path) -> Self {
        Self { results, ..self }
    }

    pub fn role(&self) -> Role {
        match &self.viewer.user {
            _ if self.viewer.is_operator => Role::Operator,
            Some(user) => self.state.team().role(user),
            None => Role::User,
        }
    }

    pub fn sees_all(&self) -> bool {
        self.viewer.group.is_none() && matches!(self.role(), Role::Operator | Role::Auditor)
    }

    /// Whether the viewer is a user who has no way left to sign in.
    pub(crate) fn is_locked_out(&self) -> bool {
        self.viewer.user.as_ref().is_some_and(|user| self.state.team().is_locked_out(user))
    }

    /// Whether each of the owner's tasks and bugs is shown, and not only those that are shared.
    pub fn sees_all_of(&self, owner: &UserId) -> bool {
        self.sees_all() || self.viewer.group.is_none() && self.is(owner)
    }

    /// For starting a task, submitting a crash and subscribing.
    pub fn may_write(&self) -> Result<(), Denial> {
        if self.role() == Role::Auditor { Err(Denial::ReadOnly) } else { Ok(()) }
    }

    pub fn may_operate(&self) -> Result<(), Denial> {
        if self.role() == Role::Operator { Ok(()) } else { Err(Denial::OperatorsOnly) }
    }

    pub fn is(&self, user: &UserId) -> bool {
        self.viewer.user.as_ref() == Some(user)
    }

    /// The owner, and the task that its events go under.
    pub fn origin(&self, thing: Thing) -> Option<(&'a UserId, TaskId)> {
        match thing {
            Thing::Task(id) => self.state.board().task(id).map(|task| (&task.owner, id)),
            Thing::Bug(id) => {
                self.state.registry().entry(id).map(|entry| (&entry.scope.0, entry.task))
            }
        }
    }

    /// The thing itself, with the bugs that are one with it or the task that it is a round of.
    fn aliases(&self, thing: Thing) -> Vec<Thing> {
        match thing {
            Thing::Task(id) => Vec::from_iter(
                BTreeSet::from([id, self.state.leader(id)]).into_iter().map(Thing::Task),
            ),
            Thing::Bug(id) => {
                self.state.registry().family(id).iter().map(|it| Thing::Bug(it.id)).collect()
            }
        }
    }

    /// Whether the thing itself is shared with the group that hears, or else with the user.
    fn is_invited(&self, thing: Thing) -> bool {
        let is_ours = |it: &Invitation| match (&it.invitee, &self.viewer.group) {
            (Invitee::Group(group), Some(own)) => group == own,
            (Invitee::User(user), None) => self.is(user),
            _ => false,
        };
        self.aliases(thing)
            .into_iter()
            .flat_map(|it| self.state.team().invitations(it))
            .any(is_ours)
    }

    /// The same, or through a task that has met the bug.
    fn is_shared(&self, thing: Thing) -> bool {
        let Thing::Bug(id) = thing else { return self.is_invited(thing) };
        let mut tasks = self.state.cases(id).into_iter().map(|(task, _)| task.id);
        // A bug has no case until its first crash is filed.
        let opener = || self.state.registry().entry(id).filter(|_| !self.state.has_crashes(id));
        self.is_invited(thing)
            || tasks.any(|task| self.is_invited(Thing::Task(task)))
            || opener().is_some_and(|entry| self.is_invited(Thing::Task(entry.task)))
    }

    /// Whether all of it is shown. Of a bug in a shared task, only that task's findings are.
    fn shows_whole(&self, thing: Thing) -> bool {
        self.origin(thing)
            .is_some_and(|(owner, _)| self.sees_all_of(owner) || self.is_invited(thing))
    }

    pub fn shows(&self, thing: Thing) -> bool {
        self.shows_whole(thing) || self.is_shared(thing)
    }

    /// In a group, a speaker controls their own things although the group is not shown them.
    pub fn right(&self, thing: Thing) -> Option<Right> {
        let (owner, _) = self.origin(thing)?;
        match self.role() {
            Role::Auditor => self.shows(thing).then_some(Right::Read),
            _ if self.is(owner) => Some(Right::Own),
            Role::Operator => Some(Right::Control),
            _ => self.is_shared(thing).then_some(Right::Discuss),
        }
    }

    pub fn may(&self, right: Right, thing: Thing) -> Result<(), Denial> {
        match self.right(thing) {
            _ if right == Right::Read && !self.shows(thing) => Err(Denial::Unknown),
            None => Err(Denial::Unknown),
            Some(held) if held >= right => Ok(()),
            Some(_) => self.may_write().and(Err(Denial::Lacks(right))),
        }
    }

    /// The thing whose id is, or starts with, what was typed. Other people's things take no part,
    /// so they do not even make a prefix ambiguous.
    pub fn find(
        &self,
        typed: &str,
        is_of_kind: impl Fn(&Thing) -> bool,
        right: Right,
    ) -> Result<Thing, Denial> {
        let prefix = typed.trim().to_ascii_uppercase();
        let mut found: Vec<Thing> = match (prefix.parse(), prefix.parse()) {
            (Ok(task), Ok(bug)) => vec![Thing::Task(task), Thing::Bug(bug)],
            _ if prefix.len() < SHORTEST_PREFIX => Vec::new(),
            _ => {
                let tasks = self.state.board().tasks().map(|task| Thing::Task(task.id));
                let bugs = self.state.registry().entries().map(|entry| Thing::Bug(entry.id));
                tasks.chain(bugs).filter(|it| it.to_string().starts_with(&prefix)).collect()
            }
        };
        found.retain(|it| is_of_kind(it) && self.may(right, *it) != Err(Denial::Unknown));
        match found[..] {
            [] => Err(Denial::Unknown),
            [Thing::Bug(id)] => {
                let root = Thing::Bug(self.state.registry().root(id));
                self.may(right, root).map(|()| root)
            }
            [task] => self.may(right, task).map(|()| task),
            _ => Err(Denial::Ambiguous(found.into_iter().filter(|it| self.shows(*it)).collect())),
        }
    }

    /// Oldest first, without rounds.
    pub fn task_states(self) -> impl DoubleEndedIterator<Item = &'a TaskState> {
        self.state
            .board()
            .tasks()
            .filter(move |task| task.round().is_none() && self.shows(Thing::Task(task.id)))
    }

    /// The speaker's own, shown or not, for finding the one that they mean to control.
    pub fn own_tasks(self) -> impl DoubleEndedIterator<Item = &'a TaskState> {
        self.state
            .board()
            .tasks()
            .filter(move |task| task.round().is_none() && self.is(&task.owner))
    }

    pub fn task_state(&self, id: TaskId) -> Option<&'a TaskState> {
        self.state.board().task(id).filter(|_| self.shows(Thing::Task(id)))
    }

    pub fn task(&self, id: TaskId) -> Option<Task> {
        self.state.task_in(self.task_state(id)?.id, self.results)
    }

    /// Oldest first, without those that are merged into others.
    pub fn bug_ids(self) -> impl Iterator<Item = BugId> {
        let roots = self.state.registry().entries().filter(|entry| entry.merged.is_none());
        roots.map(|entry| entry.id).filter(move |id| self.shows(Thing::Bug(*id)))
    }

    pub(crate) fn cases(&self, id: BugId) -> Cases<'a> {
        let mut cases = self.state.cases(id);
        if !self.shows_whole(Thing::Bug(id)) {
            cases.retain(|(task, _)| self.is_invited(Thing::Task(task.id)));
        }
        cases
    }

    /// The case that a bug is shown by.
    pub fn case(&self, id: BugId) -> Option<(&'a TaskState, &'a Case)> {
        let id = self.state.registry().root(id);
        self.cases(id).into_iter().max_by_key(|(_, case)| abaci_replay::advance(case, id))
    }

    /// The commits that the searches for a bug chose among.
    pub fn listings(&self, id: BugId) -> Vec<Listing> {
        let cases = self.cases(id).into_iter().filter(|(_, case)| !case.is_idle());
        cases.flat_map(|(task, _)| self.state.gist(task).listings.clone()).collect()
    }

    pub fn bug(&self, id: BugId) -> Option<Bug> {
        self.bug_in(id, None)
    }

    /// With that task's crashes and findings alone.
    pub fn bugs_of(&self, task: TaskId) -> Vec<Bug> {
        let roots = self.task_state(task).map(|task| self.state.roots(task)).into_iter().flatten();
        roots.filter_map(|id| self.bug_in(id, Some(task))).collect()
    }

    /// With `only`, as that task has it.
    pub fn bug_in(&self, id: BugId, only: Option<TaskId>) -> Option<Bug> {
        let id = self.state.registry().root(id);
        let (cases, (owner, _)) = (self.cases(id), self.origin(Thing::Bug(id))?);
        let masked = Vec::from_iter(cases.iter().map(|(_, case)| self.masked_case(owner, case)));
        let cases =
            cases.iter().zip(&masked).map(|((task, _), case)| Some((*task, case.as_deref()?)));
        let mut bug = Bug::of(self.state, id, &cases.flatten().collect(), only, self.results)?;
        self.mask_relations(owner, &mut bug.details.grouping);
        bug.details.tasks.retain(|task| self.shows(Thing::Task(*task)));
        Some(bug)
    }

    fn shown_aliases(&self, thing: Thing) -> impl Iterator<Item = Thing> + use<> {
        self.shows(thing).then(|| self.aliases(thing)).into_iter().flatten()
    }

    /// Oldest first.
    pub fn comments(&self, on: Thing) -> Vec<&'a Comment> {
        let mut all =
            Vec::from_iter(self.shown_aliases(on).flat_map(|it| self.state.team().comments(it)));
        all.sort_by_key(|comment| comment.time);
        all
    }

    /// Whoever controls a thing may withdraw these, even where the thing is not shown.
    pub fn invitations(&self, to: Thing) -> Vec<&'a Invitation> {
        let aliases = self.right(to).map(|_| self.aliases(to)).into_iter().flatten();
        aliases.flat_map(|it| self.state.team().invitations(it)).collect()
    }

    pub fn tokens(&self) -> Vec<&'a IssuedToken> {
        let tokens = self.state.team().tokens().filter(|it| self.sees_all() || self.is(&it.user));
        let mut tokens = Vec::from_iter(tokens);
        tokens.sort_by_key(|token| token.issued);
        tokens
    }

    pub fn subscriptions(&self) -> Vec<&'a Subscription> {
        self.state
            .team()
            .subscriptions()
            .filter(|it| self.sees_all() || self.is(&it.user))
            .collect()
    }

    pub fn shows_event(&self, moment: &Moment) -> bool {
        match moment.about {
            _ if self.sees_all() => true,
            // Its task is only the one that opened the bug.
            Some(thing) if moment.is_talk => self.shows(thing),
            Some(bug) if self.shows_whole(bug) => true,
            _ => self.shows(Thing::Task(moment.task)),
        }
    }
}
