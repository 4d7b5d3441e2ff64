//! The history that `audit`, `why` and `import` read: a file, the home's log, or a server's.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use abaci_events::Artifact;
use abaci_messages::Text;

use crate::{
    cli::{
        client::{ApiRequest, Client},
        connection::Connection,
        home::Home,
    },
    error::Result,
    history::{ArtifactStore, HistoryFile},
    input,
    service::{Refusal, RefusalKind},
};

#[derive(clap::Args)]
pub struct HistorySource {
    /// Read an export instead of the log; - for standard input
    #[arg(long)]
    pub file: Option<PathBuf>,
    /// Where the export's artifacts are
    #[arg(long, value_name = "DIR", requires = "file")]
    pub artifacts: Option<PathBuf>,
}

pub struct History {
    pub file: HistoryFile,
    artifacts: Artifacts,
}

enum Artifacts {
    None,
    Directory(PathBuf),
    Log(Box<Connection>),
    Server(Client),
}

impl HistorySource {
    pub async fn open(self, home: &Home) -> Result<History> {
        let file = match self.file {
            None if home.server.is_some() => return History::of_server(home).await,
            None => return History::of_log(home).await,
            Some(file) => file,
        };
        if let Some(directory) = &self.artifacts {
            fs::read_dir(directory).map_err(input::unreadable(directory))?;
        }
        let artifacts = self.artifacts.map_or(Artifacts::None, Artifacts::Directory);
        Ok(History { file: HistoryFile::at(file)?, artifacts })
    }
}

impl History {
    pub async fn of_log(home: &Home) -> Result<Self> {
        let connection = home.connect_even_if_damaged().await?;
        let file = HistoryFile::of_log(&connection.log).await?;
        Ok(Self { file, artifacts: Artifacts::Log(connection.into()) })
    }

    /// Downloads the server's export. It is checked here, so that the server need not be trusted.
    pub async fn of_server(home: &Home) -> Result<Self> {
        let (client, (file, mut writer)) = (Client::open(home).await?, HistoryFile::temporary()?);
        client.download(ApiRequest::get("/export"), &mut writer).await?;
        Ok(Self { file, artifacts: Artifacts::Server(client) })
    }

    pub fn is_of_log(&self) -> bool {
        matches!(self.artifacts, Artifacts::Log(_))
    }
}

impl ArtifactStore for History {
    async fn artifact(&self, artifact: &Artifact) -> Result<Option<Vec<u8>>> {
        match &self.artifacts {
            Artifacts::None => Ok(None),
            Artifacts::Directory(directory) => saved(directory, artifact),
            Artifacts::Log(connection) => connection.log.artifact(artifact).await,
            Artifacts::Server(_) if artifact.size == 0 => Ok(Some(Vec::new())),
            Artifacts::Server(client) => {
                let (ask, mut bytes) =
                    (ApiRequest::get(format!("/artifacts/{}", artifact.sha256)), Vec::new());
                match client.download(ask, &mut bytes).await {
                    Err(Refusal { kind: RefusalKind::Unknown, .. }) => Ok(None),
                    sent => Ok(sent.map(|()| Some(bytes))?),
                }
            }
        }
    }

    fn has_artifacts(&self) -> bool {
        !matches!(self.artifacts, Artifacts::None)
    }

    fn damage(&self) -> Option<Text> {
        let Artifacts::Log(connection) = &self.artifacts else { return None };
        connection.log.damage()
    }
}

fn saved(directory: &Path, artifact: &Artifact) -> Result<Option<Vec<u8>>> {
    let path = directory.join(artifact.sha256.as_str());
    match abaci_log::read_copy(artifact, &path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(input::unreadable(&path)),
    }
}
