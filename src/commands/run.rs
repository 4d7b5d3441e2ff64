//! `abaci run`

use abaci_events::{Goal, Request};
use abaci_rules::sentence::{self, Misread};
use abaci_tree::check_location;

use crate::{
    error::{Error, Result},
    follow::{self, Ended},
    home::Home,
    input::TreeFlags,
};

#[derive(clap::Args)]
pub struct Run {
    /// What to test, in English or Chinese: "test io_uring on the latest linux-next"
    #[arg(required = true)]
    pub sentence: Vec<String>,
    #[command(flatten)]
    pub tree: TreeFlags,
    /// A branch, tag or commit [default: the repository's HEAD]
    #[arg(long)]
    pub branch: Option<String>,
    /// How long to fuzz: 90s, 10m, 1h30m [default: 10m]
    #[arg(long = "for", value_name = "TIME")]
    pub duration: Option<String>,
}

fn misread(misread: Misread) -> Error {
    Error::usage(misread.cause, misread.cure)
}

impl Run {
    pub async fn run(self, home: &Home) -> Result<()> {
        self.follow(home).await?.print(home)
    }

    pub async fn follow(self, home: &Home) -> Result<Ended> {
        let sentence = self.sentence.join(" ");
        // The sentence goes into the log as it is, so no URL in it may hold a secret.
        let urls = sentence.split_whitespace().filter(|word| word.contains("://"));
        for url in urls.map(|word| word.trim_start_matches(|c: char| !c.is_ascii_alphabetic())) {
            check_location(url).map_err(Error::of_flag)?;
        }
        sentence::read(&sentence).map_err(misread)?;
        let duration_secs = self.duration.as_deref().map(sentence::duration).transpose();
        let goal = Goal::Fuzz { sentence, duration_secs: duration_secs.map_err(misread)? };
        let (repo, upstream, config) =
            (self.tree.repo()?, self.tree.upstream()?, self.tree.config()?);

        let (host, connection) = (home.host()?, home.connect().await?);
        let config = connection.put(config).await?;
        let request = Request { goal, repo, revision: self.branch, upstream, config };
        let task = follow::start(&connection, request).await?;
        follow::follow(home, host, &connection, task).await
    }
}
