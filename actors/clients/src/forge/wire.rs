//! The three forges' requests and replies.

use std::time::Duration;

use abaci_messages::{Text, message};
use reqwest::{Client, RequestBuilder, Url, header::RETRY_AFTER};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{ForgeKind, ForgeSettings, MAX_TRIES};
use crate::http;

const MAX_RESPONSE_BYTES: usize = 8 << 20;
const COMMENTS_PER_PAGE: usize = 100;
const MAX_COMMENT_PAGES: u32 = 20;

pub struct ForgeApi<'a> {
    pub forge: &'a ForgeSettings,
    pub client: Client,
    pub token: SecretString,
}

pub struct NewPullRequest<'a> {
    pub branch: &'a str,
    pub base: &'a str,
    pub title: &'a str,
    pub body: &'a str,
}

pub struct ForgeError {
    pub cause: Text,
    /// How many tries in total this error is worth.
    pub tries: u32,
    /// The pause that the forge asks for before a retry.
    pub pause: Option<Duration>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum CreateBody<'a> {
    Pull {
        title: &'a str,
        head: String,
        base: &'a str,
        body: &'a str,
    },
    Merge {
        title: &'a str,
        source_branch: &'a str,
        target_branch: &'a str,
        description: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        target_project_id: Option<u64>,
    },
}

#[derive(Deserialize)]
struct PullRequestReply {
    #[serde(alias = "web_url")]
    html_url: String,
    head: Option<Head>,
    source_branch: Option<String>,
}

#[derive(Deserialize)]
struct Head {
    #[serde(rename = "ref")]
    branch: String,
}

#[derive(Serialize, Deserialize)]
struct Comment {
    body: String,
}

#[derive(Deserialize)]
struct Project {
    id: u64,
}

pub(super) fn root(forge: &ForgeSettings) -> Option<Url> {
    let public = match forge.kind {
        ForgeKind::GitHub => "https://api.github.com",
        ForgeKind::Gitee => "https://gitee.com/api/v5",
        ForgeKind::GitLab => "https://gitlab.com/api/v4",
    };
    let url = Url::parse(forge.api.as_deref().unwrap_or(public)).ok()?;
    (matches!(url.scheme(), "http" | "https") && url.password().is_none() && url.query().is_none())
        .then_some(url)
}

impl ForgeApi<'_> {
    /// The API URL of `project`, or of its pull requests if `requests` is true.
    fn url(&self, project: &str, requests: bool) -> Result<Url, ForgeError> {
        let mut url =
            root(self.forge).ok_or_else(|| self.redacted_error(message!(forge_bad_api_url), 1))?;
        if let Ok(mut path) = url.path_segments_mut() {
            match self.forge.kind {
                ForgeKind::GitLab => path
                    .pop_if_empty()
                    .extend(["projects", project])
                    .extend(requests.then_some("merge_requests")),
                _ => path
                    .pop_if_empty()
                    .push("repos")
                    .extend(project.split('/'))
                    .extend(requests.then_some("pulls")),
            };
        }
        Ok(url)
    }

    fn head(&self, branch: &str) -> String {
        let ForgeSettings { kind, project, fork, .. } = self.forge;
        match (kind, fork) {
            (ForgeKind::GitHub, _) => format!(
                "{}:{branch}",
                fork.as_ref().unwrap_or(project).split('/').next().unwrap_or_default()
            ),
            (ForgeKind::Gitee, Some(fork)) => format!("{fork}:{branch}"),
            _ => branch.into(),
        }
    }

    /// Finds the URL of the branch's pull request, whether it is open, merged or closed.
    pub async fn find(&self, request: &NewPullRequest<'_>) -> Result<Option<String>, ForgeError> {
        let (mut url, branch) = (self.url(&self.forge.project, true)?, request.branch);
        let filter = match self.forge.kind {
            ForgeKind::GitLab => ("source_branch", branch.into()),
            // Gitee filters by the fork's owner, although creation takes the fork's full path.
            ForgeKind::Gitee => (
                "head",
                self.forge
                    .fork
                    .iter()
                    .flat_map(|it| it.split('/').next())
                    .chain([branch])
                    .collect::<Vec<_>>()
                    .join(":"),
            ),
            _ => ("head", self.head(branch)),
        };
        url.query_pairs_mut().extend_pairs([
            ("state", "all"),
            ("per_page", "100"),
            (filter.0, &filter.1),
        ]);
        let is_ours = |it: &PullRequestReply| {
            it.head
                .as_ref()
                .map(|head| &head.branch)
                .or(it.source_branch.as_ref())
                .is_some_and(|it| it == branch)
        };
        Ok(self
            .send::<Vec<PullRequestReply>>(self.client.get(url))
            .await?
            .into_iter()
            .find(is_ours)
            .map(|it| it.html_url))
    }

    pub async fn create(
        &self,
        &NewPullRequest { branch, base, title, body }: &NewPullRequest<'_>,
    ) -> Result<String, ForgeError> {
        let ForgeSettings { kind, project, fork, .. } = self.forge;
        let (at, new) = match kind {
            ForgeKind::GitLab => {
                let target_project_id = match fork {
                    Some(_) => Some(
                        self.send::<Project>(self.client.get(self.url(project, false)?)).await?.id,
                    ),
                    None => None,
                };
                let new = CreateBody::Merge {
                    title,
                    source_branch: branch,
                    target_branch: base,
                    description: body,
                    target_project_id,
                };
                (fork.as_ref().unwrap_or(project), new)
            }
            _ => (project, CreateBody::Pull { title, head: self.head(branch), base, body }),
        };
        let request =
            self.client.post(self.url(at, true)?).header("content-type", "application/json");
        Ok(self
            .send::<PullRequestReply>(request.body(serde_json::json!(new).to_string()))
            .await?
            .html_url)
    }

    /// Comments on a pull request, unless one of its first comments starts with `mark` already.
    pub async fn comment_once(
        &self,
        number: u64,
        mark: &str,
        body: &str,
    ) -> Result<(), ForgeError> {
        let mut url = self.url(&self.forge.project, false)?;
        let [requests, comments] = match self.forge.kind {
            ForgeKind::GitHub => ["issues", "comments"],
            ForgeKind::Gitee => ["pulls", "comments"],
            ForgeKind::GitLab => ["merge_requests", "notes"],
        };
        if let Ok(mut path) = url.path_segments_mut() {
            path.extend([requests, &number.to_string(), comments]);
        }
        for page in 1..=MAX_COMMENT_PAGES {
            let mut url = url.clone();
            url.set_query(Some(&format!("per_page={COMMENTS_PER_PAGE}&page={page}")));
            let earlier: Vec<Comment> = self.send(self.client.get(url)).await?;
            if earlier.iter().any(|it| it.body.starts_with(mark)) {
                return Ok(());
            } else if earlier.len() < COMMENTS_PER_PAGE {
                break;
            }
        }
        let request = self.client.post(url).header("content-type", "application/json");
        let new = serde_json::json!(Comment { body: body.into() });
        self.send::<Comment>(request.body(new.to_string())).await.map(drop)
    }

    /// Redacts the token, which a forge may quote when it rejects it, and shortens the response.
    fn redacted_error(&self, cause: Text, tries: u32) -> ForgeError {
        let cause = cause.map_verbatim(&|part| {
            let redacted = part.replace(self.token.expose_secret(), "[token]");
            redacted.replace(char::is_control, " ").chars().take(400).collect()
        });
        ForgeError { cause, tries, pause: None }
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, ForgeError> {
        let failed = |error: reqwest::Error| {
            self.redacted_error(
                message!(forge_unreachable, error = http::root_cause(&error.without_url())),
                MAX_TRIES,
            )
        };
        let request = request
            .bearer_auth(self.token.expose_secret())
            .header("user-agent", "abaci")
            .header("accept", "application/json");
        let mut response = request.send().await.map_err(failed)?;
        let pause =
            response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let (status, mut body) = (response.status(), Vec::new());
        while let Some(chunk) =
            response.chunk().await.map_err(failed)?.filter(|_| body.len() < MAX_RESPONSE_BYTES)
        {
            body.extend_from_slice(&chunk);
        }
        let tries = match status.as_u16() {
            200..300 => {
                return serde_json::from_slice(&body)
                    .map_err(|_| self.redacted_error(message!(forge_bad_reply), 2));
            }
            408 | 429 | 500.. => MAX_TRIES,
            _ if pause.is_some() => MAX_TRIES,
            // A forge returns one of these if the pull request already exists. The retry then finds
            // it.
            400 | 409 | 422 => 2,
            _ => 1,
        };
        let cause = message!(
            forge_http_status,
            status = status.to_string(),
            body = String::from_utf8_lossy(&body)
        );
        Err(ForgeError {
            pause: pause.map(Duration::from_secs),
            ..self.redacted_error(cause, tries)
        })
    }
}
