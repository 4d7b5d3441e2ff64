//! DingTalk's stream connection through a corporate HTTPS proxy. The proxy and DingTalk are mocks.

use std::{net::TcpListener, sync::Arc};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

use crate::support::{
    Home, block_on, dingtalk::DingTalk, nats::create_certificates, server::Server,
};

/// A mock proxy. It accepts one CONNECT request for `wanted`, terminates TLS, and forwards the
/// plain traffic to `behind`.
async fn proxy(listener: TcpListener, tls: ServerConfig, wanted: String, behind: String) {
    listener.set_nonblocking(true).unwrap();
    let (client, _) = tokio::net::TcpListener::from_std(listener).unwrap().accept().await.unwrap();
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(client.read_line(&mut head).await.unwrap(), 0);
    }
    assert!(head.starts_with(&format!("CONNECT {wanted} ")), "{head}");
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
    let mut client = TlsAcceptor::from(Arc::new(tls)).accept(client).await.unwrap();
    let mut behind = TcpStream::connect(behind).await.unwrap();
    let _ = tokio::io::copy_bidirectional(&mut client, &mut behind).await;
}

#[test]
fn the_stream_goes_through_the_https_proxy() {
    let mut home = Home::new();
    let ding = DingTalk::start(&mut home);
    create_certificates(&home);
    // The stream's address accepts connections but never answers, so only the route through the
    // proxy works.
    let [listener, silent] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [address, wanted] = [&listener, &silent].map(|it| it.local_addr().unwrap().to_string());
    ding.state().stream_url = Some(format!("wss://{wanted}"));
    home.environment.extend([
        ("HTTPS_PROXY", format!("http://{address}")),
        ("SSL_CERT_FILE", home.path("ca.pem").display().to_string()),
    ]);
    home.environment
        .extend(["NO_PROXY", "no_proxy", "HTTP_PROXY", "http_proxy"].map(|it| (it, String::new())));
    let certificate = CertificateDer::from_pem_file(home.path("node.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(home.path("node.key")).unwrap();
    #[allow(deprecated, reason = "the product uses ring, and so does this stand-in")]
    let provider = tokio_rustls::rustls::crypto::ring::default_provider();
    let tls = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)
        .unwrap();
    let behind = ding.url.replace("http://", "");
    std::thread::spawn(move || block_on(proxy(listener, tls, wanted, behind)));

    let _server = Server::start(home, &ding.settings("stream"));
    ding.ask("owner", "owner", "help", "What I can do");
}
