//! `abaci salvage`

use std::{fs, path::PathBuf};

use abaci_log::PrivateServer;
use serde::Serialize;

use crate::{
    cli::{
        history::History,
        home::Home,
        restore::{self, Checked, Restored},
    },
    error::{Error, Result},
    render::count,
};

#[derive(Serialize)]
struct Salvaged {
    finding: String,
    #[serde(flatten)]
    restored: Restored,
    /// Where the damaged store is now.
    damaged: PathBuf,
}

/// Copies what is left of a damaged private store into a new one, which then takes its place.
pub async fn run(home: &Home) -> Result<()> {
    if !home.has_own_server() {
        let cure = "move what is left to an empty server with `abaci export` and `abaci import --accept-damage`";
        return Err(Error::usage("only a home's private server can be salvaged in place", cure));
    }
    let (store, new_store) = (home.store(), home.root.join("nats-salvaging"));
    let history = History::of_log(home).await?;
    let checked = Checked::accepting_damage(&history).await?;
    let Some(finding) = checked.finding.clone() else {
        return Err(Error::failed("the store is not damaged", "go on using it as it is"));
    };
    // An earlier salvage may have been cut short.
    let _ = fs::remove_dir_all(&new_store);
    let connection = home.connect_to_private(&new_store).await?;
    let restored = restore::restore(history, checked, &connection.log).await?;
    drop(connection);

    let damaged =
        home.root.join(format!("nats-damaged-{}", chrono::Utc::now().format("%Y%m%dT%H%M%S%.3fZ")));
    let _locks =
        [PrivateServer::lock_exclusively(&store)?, PrivateServer::lock_exclusively(&new_store)?];
    // The home has a store at every moment, so no command can start an empty one in between.
    let exchange = nix::fcntl::RenameFlags::RENAME_EXCHANGE;
    let swap = || {
        fs::rename(&new_store, &damaged)?;
        nix::fcntl::renameat2(
            nix::fcntl::AT_FDCWD,
            &damaged,
            nix::fcntl::AT_FDCWD,
            &store,
            exchange,
        )?;
        fs::File::open(&home.root)?.sync_all()
    };
    swap().map_err(abaci_process::Error::file(&home.root))?;
    let salvaged = Salvaged { finding, restored, damaged };
    home.format.print(&salvaged, || {
        let Salvaged { finding, restored, damaged } = &salvaged;
        format!(
            "The finding was that {finding}.\nThe home goes on without {} and {}, and its log says so.\nThe damaged store is kept in {}.",
            count(restored.lost_events as usize, "event"),
            count(restored.missing_artifacts, "artifact"),
            damaged.display()
        )
    })
}
