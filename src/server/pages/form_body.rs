//! Reads the fields and the files of a page's request, and checks that its form is this site's own.

use abaci_events::IdempotencyKey;
use abaci_messages::message;
use axum::{
    body::Body,
    http::{Method, header, request::Parts},
};
use bytes::Bytes;

use super::authenticated;
use crate::{
    server::{
        App,
        extract::{self, Fields},
    },
    service::{Refusal, RefusalKind, Reservation, Result},
};

/// Chat apps add their own parameters to links, so all others are ignored.
const QUERY_FIELDS: [&str; 15] = [
    "limit",
    "after",
    "task",
    "bug",
    "status",
    "priority",
    "subsystem",
    "q",
    "type",
    "brief",
    "actor",
    "person",
    "order",
    "file",
    "id",
];
/// A series has at most a hundred patches and a cover letter, and its form has a few fields.
const MAX_PARTS: usize = 128;

pub struct FormBody {
    pub fields: Fields,
    pub files: Vec<Bytes>,
    pub idempotency_key: Option<IdempotencyKey>,
    /// It covers the memory of a large body.
    pub reservation: Option<Reservation>,
}

pub async fn read(app: &App, parts: &Parts, body: Body, max_bytes: usize) -> Result<FormBody> {
    if parts.method != Method::POST {
        let mut fields = Fields::of_query(parts)?;
        fields.keep_only(&QUERY_FIELDS);
        return Ok(FormBody {
            fields,
            files: Vec::new(),
            idempotency_key: None,
            reservation: None,
        });
    }
    let auth = authenticated(parts)?;
    let (body, reservation) = app.read_body(&auth.caller, parts, body, max_bytes).await?;
    let (mut fields, files) =
        match multer::parse_boundary(extract::header_text(parts, header::CONTENT_TYPE)) {
            Ok(boundary) => multipart(body, boundary).await?,
            Err(_) => (Fields::of_form(&body)?, Vec::new()),
        };
    // All forms of a page send the same key in their body, so the digest of all that the request
    // holds is used as the key. If the user goes back to the page, posting the same text again is a
    // repeat, and posting different text is a new request.
    let idempotency_key = fields.get("idempotency_key").map(|_| {
        let content = [fields.encoded().into_bytes()]
            .into_iter()
            .chain(files.iter().map(|it| abaci_events::Digest::of(it).to_string().into_bytes()));
        let request = extract::fingerprint(parts, &Vec::from_iter(content).join(&b'\n'));
        IdempotencyKey::new(auth.caller.user(), request.as_str().as_bytes(), &request)
    });
    fields.take("idempotency_key");
    let given = fields.take("form_key");
    if auth.form_key.is_some() && given != auth.form_key {
        let cure = message!(page_stale_form_cure);
        return Err(Refusal::new(RefusalKind::Forbidden, message!(page_stale_form), cure));
    }
    Ok(FormBody { fields, files, idempotency_key, reservation })
}

async fn multipart(body: Vec<u8>, boundary: String) -> Result<(Fields, Vec<Bytes>)> {
    let body = futures::stream::iter([Ok::<_, std::convert::Infallible>(body)]);
    let (mut form, mut fields, mut files) =
        (multer::Multipart::new(body, boundary), Vec::new(), Vec::new());
    while let Some(part) = form.next_field().await.map_err(extract::bad_form)? {
        if fields.len() + files.len() == MAX_PARTS {
            let cause = message!(page_too_many_parts, limit = MAX_PARTS);
            return Err(Refusal::new(
                RefusalKind::TooLarge,
                cause,
                message!(page_too_many_parts_cure),
            ));
        }
        let (name, is_file) =
            (part.name().unwrap_or_default().to_owned(), part.file_name().is_some());
        let content = part.bytes().await.map_err(extract::bad_form)?;
        match is_file {
            true => files.push(content),
            false => fields.push((name, String::from_utf8_lossy(&content).into())),
        }
    }
    // A browser sends an empty file if none was chosen.
    files.retain(|it| !it.is_empty());
    Ok((Fields::new(fields), files))
}
