//! One of the stack's SQS queues.

use std::time::Duration;

use aws_config::SdkConfig;
use aws_sdk_sqs::types::QueueAttributeName;
use tokio::sync::OnceCell;

use super::{StoreError, Stored};

pub struct Queue {
    client: aws_sdk_sqs::Client,
    pub name: String,
    url: OnceCell<String>,
}

impl Queue {
    /// Without its URL, that is looked up by name when first needed.
    pub fn new(config: &SdkConfig, name: String, url: Option<String>) -> Self {
        Self {
            client: aws_sdk_sqs::Client::new(config),
            name,
            url: OnceCell::new_with(url),
        }
    }

    async fn url(&self) -> Stored<&String> {
        let find = async || {
            let reply = Box::pin(self.client.get_queue_url().queue_name(&self.name).send()).await;
            Ok(reply
                .map_err(|error| StoreError::of("find", "queue", &self.name, &error))?
                .queue_url
                .unwrap_or_default())
        };
        self.url.get_or_try_init(find).await
    }

    pub async fn send(&self, message: String, delay: Duration) -> Stored<()> {
        let delay = i32::try_from(delay.as_secs())
            .ok()
            .filter(|seconds| *seconds > 0);
        let request = self
            .client
            .send_message()
            .queue_url(self.url().await?)
            .message_body(message)
            .set_delay_seconds(delay);
        Box::pin(request.send())
            .await
            .map(drop)
            .map_err(|error| StoreError::of("send to", "queue", &self.name, &error))
    }

    /// About how many messages wait in it.
    pub async fn length(&self) -> Stored<usize> {
        let length = QueueAttributeName::ApproximateNumberOfMessages;
        let request = self
            .client
            .get_queue_attributes()
            .queue_url(self.url().await?)
            .attribute_names(length.clone());
        let reply = Box::pin(request.send())
            .await
            .map_err(|error| StoreError::of("read", "queue", &self.name, &error))?;
        Ok(reply
            .attributes()
            .and_then(|attributes| attributes.get(&length)?.parse().ok())
            .unwrap_or(0))
    }
}
