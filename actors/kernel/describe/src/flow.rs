//! Data flow: follows one parameter through the functions that it is passed to, to infer its type.

use std::sync::LazyLock;

use regex::Regex;

use super::{
    regex,
    source::{Code, Definition, Invocation, Source, Variable},
};

/// Matches a variable with optional casts and a mask. Such an expression counts as the same value.
static SAME_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"^(?:(?:u64_to_user_ptr|USER_SOCKPTR|memdup_sockptr)\(|\([^()]*\)\s*)*(\w+)(?:, \w+\)|\))?(?:\s*&\s*~?\s*[A-Z_]+)?$",
    )
});
const MAX_VARIABLES: usize = 64;

/// Limits the analysis to one command of a function that switches on many.
#[derive(Clone, Copy)]
pub(super) struct CommandFilter<'a, 'f> {
    pub(super) command: &'f Flow<'a>,
    pub(super) label: &'f str,
}

pub(super) struct Flow<'a> {
    /// Each variable that holds the value, with its function. The first is the original parameter.
    pub(super) names: Vec<(&'a Definition, &'a Variable)>,
    /// The calls that the value is passed to, each with its caller and the argument's index.
    pub(super) uses: Vec<(&'a Definition, &'a Invocation, usize)>,
    /// The variables and fields that the value is assigned to.
    pub(super) places: Vec<&'a str>,
}

fn refers_to(expression: &str, variable: &Variable) -> bool {
    expression.contains(&variable.name)
        && SAME_VALUE.captures(expression).is_some_and(|found| found[1] == variable.name)
}

impl<'a> Flow<'a> {
    pub(super) fn of(
        source: &'a Source,
        function: &'a Definition,
        parameter: &'a Variable,
        only: Option<CommandFilter<'a, '_>>,
    ) -> Self {
        let (mut flow, mut done) =
            (Self { names: vec![(function, parameter)], uses: Vec::new(), places: Vec::new() }, 0);
        while let Some(&(function, variable)) =
            flow.names.get(done).filter(|_| done < MAX_VARIABLES)
        {
            let mut next = Vec::new();
            for code in only.map_or(vec![&function.code], |only| only.code(function)) {
                let copies = code.assignments.iter().filter(|it| refers_to(&it.value, variable));
                flow.places.extend(copies.clone().map(|it| it.place.as_str()));
                next.extend(
                    copies.filter_map(|it| Some((function, function.variable(&it.place)?))),
                );
                for call in &code.calls {
                    let Some(at) = call.arguments.iter().position(|it| refers_to(it, variable))
                    else {
                        continue;
                    };
                    flow.uses.push((function, call, at));
                    let callee = source.find(function.unit, &call.callee);
                    next.extend(
                        callee.and_then(|callee| Some((callee, callee.parameters.get(at)?))),
                    );
                }
            }
            for name in next {
                if !flow.names.iter().any(|known| std::ptr::eq(known.1, name.1)) {
                    flow.names.push(name);
                }
            }
            done += 1;
        }
        flow
    }

    pub(super) fn is_passed_to(&self, callees: &Regex) -> bool {
        self.uses.iter().any(|(_, call, _)| callees.is_match(&call.callee))
    }

    /// The `case` labels of each `switch` on the value, each with the function that contains it.
    pub(super) fn labels(&self) -> Vec<(&'a Definition, &'a str)> {
        let mut labels: Vec<(&Definition, &str)> = Vec::new();
        for (function, variable) in &self.names {
            for case in
                function.cases.iter().filter(|it| it.is_label && refers_to(&it.subject, variable))
            {
                if labels.iter().all(|(_, label)| *label != case.label) {
                    labels.push((function, &case.label));
                }
            }
        }
        labels
    }

    /// The constants that the value is tested against, each with the function that tests it.
    pub(super) fn constants(&self) -> impl Iterator<Item = (&'a Definition, &'a str)> {
        self.names.iter().flat_map(|&(function, variable)| {
            let tests = function.tests.iter().filter(|(subject, _)| refers_to(subject, variable));
            tests.map(move |(_, constant)| (function, constant.as_str()))
        })
    }
}

impl<'a> CommandFilter<'a, '_> {
    /// The part of `function` that runs for the command.
    pub(super) fn code(&self, function: &'a Definition) -> Vec<&'a Code> {
        let names = self.command.names.iter().filter(|(it, _)| std::ptr::eq(*it, function));
        let is_command =
            |subject: &str| names.clone().any(|(_, variable)| refers_to(subject, variable));
        let mut cases =
            function.cases.iter().filter(|it| it.is_label && is_command(&it.subject)).peekable();
        if cases.peek().is_none() {
            return vec![&function.code];
        }
        cases
            .filter(|it| it.label == self.label)
            .map(|it| &it.code)
            .chain([&function.common])
            .collect()
    }
}
