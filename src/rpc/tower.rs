use std::pin::Pin;
use std::task::{Context, Poll};

use super::{CallError, Client, Reply};

/// It is always ready, since a call waits for a connection and for room by itself. Each call boxes its future.
impl<B: AsRef<[u8]> + Send + 'static> tower_service::Service<B> for Client {
    type Response = Reply;
    type Error = CallError;
    type Future = Pin<Box<dyn Future<Output = Result<Reply, CallError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), CallError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, body: B) -> Self::Future {
        let client = self.clone();
        Box::pin(async move {
            let call = Client::call(&client, &body);
            call.send().await
        })
    }
}
