//! Who may see and do what. Chat, the API, pages, files and subscriptions all ask here, and have no
//! other way to a task or a bug.

use std::{collections::BTreeSet, path::Path};

use abaci_events::{
    ActorName, BugId, GroupId, Invitee, Role, Subscription, TaskId, TaskOrBug, UserId,
};
use abaci_replay::{
    Bug, Cases, Comment, IndexedEvent, Invitation, IssuedToken, SearchedRange, State, Task,
};
use abaci_rules::{Case, TaskState};

use crate::Roster;

/// A shorter prefix of an id is more likely a typing mistake than a name.
const MIN_PREFIX_LEN: usize = 4;

/// The user who asks, and the chat group that will read the answer, if there is one.
#[derive(Clone, Debug)]
pub struct Viewer {
    user: Option<UserId>,
    /// Anyone who can reach the log directly is an operator, whatever role they have.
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

    /// In a group, answers hold only what is shared with the group, even if the speaker may see
    /// more.
    pub fn in_group(group: GroupId, speaker: Option<UserId>) -> Self {
        Self { user: speaker, is_operator: false, group: Some(group) }
    }
}

/// A right to a task or a bug. Each right includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right {
    Read,
    Discuss,
    /// The right to confirm and cancel, and to make and withdraw invitations.
    Control,
    /// The right to approve a pull request. Only the owner has it.
    Own,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Denial {
    /// The task or bug does not exist, or the viewer may not know that it does.
    Unknown,
    Ambiguous(Vec<TaskOrBug>),
    Lacks(Right),
    ReadOnly,
    OperatorsOnly,
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub(crate) state: &'a State,
    viewer: &'a Viewer,
    /// The directory or URL that the paths of files start with.
    results: &'a Path,
    pub(crate) roster: Option<&'a Roster>,
}

impl<'a> View<'a> {
    pub fn new(state: &'a State, viewer: &'a Viewer) -> Self {
        Self { state, viewer, results: state.results(), roster: None }
    }

    pub fn with_files_at(self, results: &'a Path) -> Self {
        Self { results, ..self }
    }

    pub fn with_roster(self, roster: &'a Roster) -> Self {
        Self { roster: Some(roster), ..self }
    }

    pub fn role(&self) -> Role {
        match &self.viewer.user {
            _ if self.viewer.is_operator => Role::Operator,
            Some(user) => self.state.team().role(user),
            None => Role::User,
        }
    }

    /// The role of a user whose token the viewer may see.
    pub fn role_of(&self, user: &UserId) -> Option<Role> {
        (self.sees_all() || self.is(user)).then(|| self.state.team().role(user))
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

    /// Whether the viewer may start a task, submit a crash or subscribe.
    pub fn may_write(&self) -> Result<(), Denial> {
        if self.role() == Role::Auditor { Err(Denial::ReadOnly) } else { Ok(()) }
    }

    pub fn may_operate(&self) -> Result<(), Denial> {
        if self.role() == Role::Operator { Ok(()) } else { Err(Denial::OperatorsOnly) }
    }

    pub fn is(&self, user: &UserId) -> bool {
        self.viewer.user.as_ref() == Some(user)
    }

    /// The owner of a task or a bug, and the task that its events are recorded under.
    pub fn origin(&self, thing: TaskOrBug) -> Option<(&'a UserId, TaskId)> {
        match thing {
            TaskOrBug::Task(id) => self.state.shared_state().task(id).map(|task| (&task.owner, id)),
            TaskOrBug::Bug(id) => {
                self.state.registry().entry(id).map(|entry| (&entry.scope.0, entry.task))
            }
        }
    }

    /// The ids that share invitations and comments: a bug and those merged with it, or a round and
    /// its parent task.
    fn aliases(&self, thing: TaskOrBug) -> Vec<TaskOrBug> {
        match thing {
            TaskOrBug::Task(id) => Vec::from_iter(
                BTreeSet::from([id, self.state.parent_or_own_id(id)])
                    .into_iter()
                    .map(TaskOrBug::Task),
            ),
            TaskOrBug::Bug(id) => {
                self.state.registry().family(id).iter().map(|it| TaskOrBug::Bug(it.id)).collect()
            }
        }
    }

    /// Whether there is an invitation to this very task or bug: for the group if the viewer is in
    /// one, and otherwise for the user.
    fn is_invited(&self, thing: TaskOrBug) -> bool {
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

    /// Like `is_invited`, but a bug also counts as shared if a task that met it is shared.
    fn is_shared(&self, thing: TaskOrBug) -> bool {
        let TaskOrBug::Bug(id) = thing else { return self.is_invited(thing) };
        let mut tasks = self.state.cases(id).into_iter().map(|(task, _)| task.id);
        // A bug has no case until its first crash is filed.
        let opener = || self.state.registry().entry(id).filter(|_| !self.state.has_crashes(id));
        self.is_invited(thing)
            || tasks.any(|task| self.is_invited(TaskOrBug::Task(task)))
            || opener().is_some_and(|entry| self.is_invited(TaskOrBug::Task(entry.task)))
    }

    /// Whether the viewer sees everything about it. If a bug is shared only through a task, they
    /// see only that task's findings.
    fn shows_whole(&self, thing: TaskOrBug) -> bool {
        self.origin(thing)
            .is_some_and(|(owner, _)| self.sees_all_of(owner) || self.is_invited(thing))
    }

    pub fn shows(&self, thing: TaskOrBug) -> bool {
        self.shows_whole(thing) || self.is_shared(thing)
    }

    /// The viewer's highest right. In a group, a speaker can control their own tasks and bugs even
    /// if those are not shown to the group.
    pub fn right(&self, thing: TaskOrBug) -> Option<Right> {
        let (owner, _) = self.origin(thing)?;
        match self.role() {
            Role::Auditor => self.shows(thing).then_some(Right::Read),
            _ if self.is(owner) => Some(Right::Own),
            Role::Operator => Some(Right::Control),
            _ => self.is_shared(thing).then_some(Right::Discuss),
        }
    }

    pub fn may(&self, right: Right, thing: TaskOrBug) -> Result<(), Denial> {
        match self.right(thing) {
            _ if right == Right::Read && !self.shows(thing) => Err(Denial::Unknown),
            None => Err(Denial::Unknown),
            Some(held) if held >= right => Ok(()),
            Some(_) => self.may_write().and(Err(Denial::Lacks(right))),
        }
    }

    /// Finds the task or bug whose id starts with `typed`. Those that the viewer may not see are
    /// ignored, so they cannot even make a prefix ambiguous.
    pub fn find(
        &self,
        typed: &str,
        is_of_kind: impl Fn(&TaskOrBug) -> bool,
        right: Right,
    ) -> Result<TaskOrBug, Denial> {
        let prefix = typed.trim().to_ascii_uppercase();
        let mut found: Vec<TaskOrBug> = match (prefix.parse(), prefix.parse()) {
            (Ok(task), Ok(bug)) => vec![TaskOrBug::Task(task), TaskOrBug::Bug(bug)],
            _ if prefix.len() < MIN_PREFIX_LEN => Vec::new(),
            _ => {
                let tasks = self.state.shared_state().tasks().map(|task| TaskOrBug::Task(task.id));
                let bugs = self.state.registry().entries().map(|entry| TaskOrBug::Bug(entry.id));
                tasks.chain(bugs).filter(|it| it.to_string().starts_with(&prefix)).collect()
            }
        };
        found.retain(|it| is_of_kind(it) && self.may(right, *it) != Err(Denial::Unknown));
        match found[..] {
            [] => Err(Denial::Unknown),
            [TaskOrBug::Bug(id)] => {
                let root = TaskOrBug::Bug(self.state.registry().root(id));
                self.may(right, root).map(|()| root)
            }
            [task] => self.may(right, task).map(|()| task),
            _ => Err(Denial::Ambiguous(found.into_iter().filter(|it| self.shows(*it)).collect())),
        }
    }

    /// The tasks that the viewer may see, oldest first and without rounds.
    pub fn task_states(self) -> impl DoubleEndedIterator<Item = &'a TaskState> {
        self.state
            .shared_state()
            .tasks()
            .filter(move |task| task.round().is_none() && self.shows(TaskOrBug::Task(task.id)))
    }

    /// The viewer's own tasks, even those that their group may not see. Chat uses this to find the
    /// task that "cancel" means.
    pub fn own_tasks(self) -> impl DoubleEndedIterator<Item = &'a TaskState> {
        self.state
            .shared_state()
            .tasks()
            .filter(move |task| task.round().is_none() && self.is(&task.owner))
    }

    pub fn task_state(&self, id: TaskId) -> Option<&'a TaskState> {
        self.state.shared_state().task(id).filter(|_| self.shows(TaskOrBug::Task(id)))
    }

    pub fn task(&self, id: TaskId) -> Option<Task> {
        let missing_actors = self.missing_actors(self.task_state(id)?);
        Some(Task { missing_actors, ..self.state.task_in(id, self.results)? })
    }

    pub(crate) fn missing_actors(&self, task: &TaskState) -> Option<Vec<ActorName>> {
        match task.ending {
            Some(_) => Some(Vec::new()),
            None => self.roster?.missing_actors(self.state, task),
        }
    }

    /// The bugs that the viewer may see, oldest first and without those that are merged into
    /// others.
    pub fn bug_ids(self) -> impl Iterator<Item = BugId> {
        let roots = self.state.registry().entries().filter(|entry| entry.merged.is_none());
        roots.map(|entry| entry.id).filter(move |id| self.shows(TaskOrBug::Bug(*id)))
    }

    pub(crate) fn cases(&self, id: BugId) -> Cases<'a> {
        let mut cases = self.state.cases(id);
        if !self.shows_whole(TaskOrBug::Bug(id)) {
            cases.retain(|(task, _)| self.is_invited(TaskOrBug::Task(task.id)));
        }
        cases
    }

    /// Of the bug's cases that the viewer may see, the one that has got furthest.
    pub fn case(&self, id: BugId) -> Option<(&'a TaskState, &'a Case)> {
        let id = self.state.registry().root(id);
        self.cases(id).into_iter().max_by_key(|(_, case)| abaci_replay::progress_rank(case, id))
    }

    /// The ranges of commits that the bug's bisections searched.
    pub fn searched_ranges(&self, id: BugId) -> Vec<SearchedRange> {
        let cases = self.cases(id).into_iter().filter(|(_, case)| !case.is_idle());
        cases.flat_map(|(task, _)| self.state.job_summary(task).searched_ranges.clone()).collect()
    }

    pub fn bug(&self, id: BugId) -> Option<Bug> {
        self.bug_in(id, None)
    }

    /// The bugs of one task, each with only that task's crashes and findings.
    pub fn bugs_of(&self, task: TaskId) -> Vec<Bug> {
        let roots = self.task_state(task).map(|task| self.state.roots(task)).into_iter().flatten();
        roots.filter_map(|id| self.bug_in(id, Some(task))).collect()
    }

    /// The bug as the viewer may see it. If `only` names a task, it has only that task's crashes
    /// and findings.
    pub fn bug_in(&self, id: BugId, only: Option<TaskId>) -> Option<Bug> {
        let id = self.state.registry().root(id);
        let (cases, (owner, _)) = (self.cases(id), self.origin(TaskOrBug::Bug(id))?);
        let masked = Vec::from_iter(cases.iter().map(|(_, case)| self.masked_case(owner, case)));
        let cases =
            cases.iter().zip(&masked).map(|((task, _), case)| Some((*task, case.as_deref()?)));
        let mut bug = Bug::of(self.state, id, &cases.flatten().collect(), only, self.results)?;
        self.mask_relations(owner, &mut bug.details.grouping);
        bug.details.tasks.retain(|task| self.shows(TaskOrBug::Task(*task)));
        Some(bug)
    }

    fn shown_aliases(&self, thing: TaskOrBug) -> impl Iterator<Item = TaskOrBug> + use<> {
        self.shows(thing).then(|| self.aliases(thing)).into_iter().flatten()
    }

    /// The comments on a task or a bug, oldest first.
    pub fn comments(&self, on: TaskOrBug) -> Vec<&'a Comment> {
        let mut all =
            Vec::from_iter(self.shown_aliases(on).flat_map(|it| self.state.team().comments(it)));
        all.sort_by_key(|comment| comment.time);
        all
    }

    /// The invitations to a task or a bug. Its owner gets them even in a group that may not see it,
    /// so that they can withdraw one.
    pub fn invitations(&self, to: TaskOrBug) -> Vec<&'a Invitation> {
        let aliases = self.right(to).map(|_| self.aliases(to)).into_iter().flatten();
        aliases.flat_map(|it| self.state.team().invitations(it)).collect()
    }

    /// Whether somebody has this name. An invitation to any other name shares nothing yet.
    pub fn is_known(&self, user: &UserId) -> bool {
        let has_task = || self.state.shared_state().tasks().any(|task| task.owner == *user);
        self.state.team().member(user).map_or_else(has_task, |member| !member.is_removed)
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

    pub fn shows_event(&self, indexed: &IndexedEvent) -> bool {
        match indexed.about {
            _ if self.sees_all() => true,
            // A comment on a bug is recorded under the task that opened the bug, so that task's
            // visibility does not apply.
            Some(thing) if indexed.is_discussion => self.shows(thing),
            Some(bug) if self.shows_whole(bug) => true,
            _ => self.shows(TaskOrBug::Task(indexed.task)),
        }
    }
}
