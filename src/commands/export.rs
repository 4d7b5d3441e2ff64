//! `abaci export`

use std::{
    collections::BTreeSet,
    fs::DirBuilder,
    io::{self, BufWriter, Write},
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
};

use abaci_events::Artifact;

use crate::{error::Result, history, home::Home, output, render::count};

#[derive(clap::Args)]
pub struct Export {
    /// Also put the artifacts here, each named by its digest; those that are there stay
    #[arg(long, value_name = "DIR")]
    artifacts: Option<PathBuf>,
}

impl Export {
    pub async fn run(self, home: &Home) -> Result<()> {
        if let Some(shelf) = &self.artifacts {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(shelf)
                .map_err(abaci_tree::Error::file(shelf))?;
        }
        let (connection, mut named) = (home.connect().await?, BTreeSet::new());
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout());
        let (events, digest) = history::export(&connection, |line| {
            named.extend(self.artifacts.iter().flat_map(|_| Artifact::named_by(line.as_bytes())));
            writeln!(out, "{line}").map_err(output::unwritable)
        })
        .await?;
        out.flush().map_err(output::unwritable)?;
        let mut told =
            format!("Exported {}, with the digest {digest}.", count(events as usize, "event"));
        if let Some(shelf) = &self.artifacts {
            let (artifacts, mut absent) = (connection.log.artifacts(), 0);
            for artifact in &named {
                let path = shelf.join(artifact.sha256.as_str());
                match path.exists() || artifacts.has(artifact).await? {
                    true => artifacts.save(artifact, &path).await?,
                    false => absent += 1,
                }
            }
            told +=
                &format!(" {} has {}.", shelf.display(), count(named.len() - absent, "artifact"));
            if absent > 0 {
                told += &format!(" The store no longer has {absent} more.");
            }
        }
        output::note(&told);
        Ok(())
    }
}
