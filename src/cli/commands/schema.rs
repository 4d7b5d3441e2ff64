//! `abaci schema`

use serde_json::{Value, json};

use crate::{cli::home::Home, error::Result, server};

#[derive(clap::Args)]
pub struct Schema {
    /// List the types of events instead
    #[arg(long)]
    types: bool,
    /// Print the OpenAPI description of the HTTP API instead
    #[arg(long, conflicts_with = "types")]
    openapi: bool,
}

impl Schema {
    pub fn run(self, home: &Home) -> Result<()> {
        if self.types {
            let types = abaci_events::event_types();
            return home.format.print(&json!({"types": types}), || types.join("\n"));
        }
        let document: Value =
            if self.openapi { server::description() } else { abaci_events::schema().into() };
        home.format.print(&document, || format!("{document:#}"))
    }
}
