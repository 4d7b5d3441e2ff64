//! `abaci backport`

use std::{fs::File, io::Write, path::PathBuf};

use abaci_actors::convert::commit_id;
use abaci_events::CommitId;
use abaci_git::{Hash, SeriesOptions};
use serde::Serialize;

use super::fixes::{Applying, Fit};
use crate::{
    cli::{
        backporting::{Filters, OpenTrees, Trees},
        home::Home,
    },
    error::{Error, Result},
    render,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("output").required(true).multiple(true))]
pub struct Backport {
    #[command(flatten)]
    trees: Trees,
    /// Take what `abaci fixes` lists, except the commits that the tree declined or reverted
    #[arg(long)]
    listed: bool,
    #[command(flatten)]
    filters: Filters,
    /// Write the backports to this new file, for `git am`
    #[arg(long, value_name = "FILE", group = "output")]
    mbox: Option<PathBuf>,
    /// Create this branch in the repository, with the backports on top of the tree
    #[arg(long, value_name = "NAME", group = "output")]
    new_branch: Option<String>,
    /// Leave out the commits that conflict, instead of stopping
    #[arg(long)]
    skip_conflicts: bool,
    /// Upstream's commits, in any order
    #[arg(value_name = "COMMIT", required_unless_present = "listed", conflicts_with_all = ["listed", "path", "config", "reason"])]
    commits: Vec<String>,
}

#[derive(Serialize)]
struct Written {
    commits: Vec<Chosen>,
    /// How many commits were written, including prerequisites.
    written: usize,
    /// The tip of the new branch.
    head: Option<CommitId>,
}

#[derive(Serialize)]
struct Chosen {
    commit: CommitId,
    subject: String,
    #[serde(flatten)]
    applying: Applying,
}

impl Backport {
    pub fn run(self, home: &Home) -> Result<()> {
        if let Some(path) = self.mbox.as_ref().filter(|it| it.exists()) {
            return Err(Error::usage(
                format!("{} exists", path.display()),
                "remove it, or give another --mbox",
            ));
        }
        let template = home.settings()?.repair.backport_template(&self.trees.tree.location()?);
        let trees = self.trees.open(home)?;
        let (store, tip, repo) =
            (trees.store.scratch()?, trees.comparison.tip, &self.trees.tree.repo);
        let declined = &trees.declined.commits()?;
        let options = SeriesOptions {
            template: &template,
            declined,
            skips_conflicts: self.skip_conflicts,
            repo,
        };
        let made = store.backport_all(&self.chosen(&trees)?, trees.comparison, &options)?;

        let written = store.between(Some(tip), made.last)?.len();
        if let Some(branch) = self.new_branch.as_ref().filter(|_| written > 0) {
            store.create_branch(made.last, repo, branch)?;
        }
        if let Some(path) = self.mbox.as_ref().filter(|_| written > 0) {
            let mails = store.mails(tip, made.last)?;
            File::create_new(path)
                .and_then(|mut it| it.write_all(&mails))
                .map_err(abaci_process::Error::file(path))?;
        }
        let chosen = |it: abaci_git::Backported| {
            Ok(Chosen {
                commit: commit_id(it.commit)?,
                subject: it.subject,
                applying: Applying::of(&store, it.applies)?,
            })
        };
        let written = Written {
            commits: made.chosen.into_iter().map(chosen).collect::<Result<_>>()?,
            written,
            head: (self.new_branch.is_some() && written > 0)
                .then(|| commit_id(made.last))
                .transpose()?,
        };
        home.format.print(&written, || self.text(&written))
    }

    fn chosen(&self, trees: &OpenTrees) -> Result<Vec<Hash>> {
        if !self.listed {
            return self.commits.iter().map(|it| trees.commit(it)).collect();
        }
        let fixes = self.filters.missing_fixes(trees)?.fixes.into_iter();
        let wanted = fixes.filter(|it| {
            it.reverted_by.is_none() && trees.declined.reason_for(it.commit).is_none()
        });
        Ok(wanted.map(|it| it.commit).collect())
    }

    fn text(&self, written: &Written) -> String {
        let row = |it: &Chosen| {
            let state = match it.applying.applies {
                Fit::Cleanly | Fit::AfterOthers => "taken   ",
                Fit::Conflicts => "left out",
                Fit::Already => "applied ",
            };
            let more = String::from_iter(
                it.applying.lines().map(|line| format!("\n              {line}")),
            );
            format!("{}  {state}  {}{more}\n", it.commit.short(), it.subject)
        };
        let file = self.mbox.iter().map(|it| it.display().to_string());
        let places =
            Vec::from_iter(file.chain(self.new_branch.iter().map(|it| format!("the branch {it}"))));
        let end = match written.written {
            0 => "There is nothing to backport, so nothing was written.".into(),
            count => format!(
                "Wrote {} to {}. They have not been built.",
                render::count(count, "commit"),
                places.join(" and ")
            ),
        };
        String::from_iter(written.commits.iter().map(row)) + &end
    }
}
