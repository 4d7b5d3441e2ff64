//! Sends an export from its file, since it may be far larger than the server's memory.

use abaci_messages::Locale;
use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use futures::StreamExt;
use schemars::{Schema, SchemaGenerator};
use tokio_util::io::ReaderStream;

use crate::{
    server::routes::ApiResponse,
    service::{Exported, Result},
};

pub struct ExportFile {
    exported: Exported,
    file: tokio::fs::File,
    size: u64,
}

impl ExportFile {
    pub async fn open(exported: Exported) -> Result<Self> {
        let opened = async {
            let file = tokio::fs::File::open(exported.file.path()).await?;
            Ok((file.metadata().await?.len(), file))
        };
        let (size, file) = opened.await.map_err(exported.file.unreadable())?;
        Ok(Self { exported, file, size })
    }
}

impl ApiResponse for ExportFile {
    fn response(self, _: bool, _: Locale) -> Response {
        let Self { exported, file, size } = self;
        let headers = [
            (header::CONTENT_TYPE, "text/plain; charset=utf-8".into()),
            (header::CONTENT_DISPOSITION, r#"attachment; filename="abaci-log.jsonl""#.into()),
            (header::CONTENT_LENGTH, size.to_string()),
        ];
        // The copy counts against its reader's budget until all of it is sent.
        let chunks = ReaderStream::with_capacity(file, 1 << 16).inspect(move |_| {
            let _held = &exported;
        });
        (headers, Body::from_stream(chunks)).into_response()
    }

    fn schema(_: &mut SchemaGenerator) -> Option<Schema> {
        None
    }
}
