use super::{Plugin, handler::dispatch};
use crate::{
    channels::{self, Handler},
    exports::channel_handler::{
        Acknowledgement, Draft, Guest, Opened, Opening, Publication, Published,
    },
    host::types::Error,
};

fn with<T>(name: &str, act: impl FnOnce(&dyn Handler) -> crate::Result<T>) -> Result<T, Error> {
    act(dispatch!(Channel, name)?).map_err(crate::Error::into_host)
}

impl Guest for Plugin {
    fn open(handler: String, opening: Opening) -> Result<Opened, Error> {
        with(&handler, |handler| {
            Ok(Opened {
                channel: handler.open(opening)?.0,
                extra: None,
            })
        })
    }

    fn close(handler: String, channel_id: String) -> Result<(), Error> {
        with(&handler, |handler| handler.close(&channel_id))
    }

    fn publish(handler: String, publication: Publication) -> Result<Published, Error> {
        with(&handler, |handler| {
            Ok(Published {
                message_id: handler.publish(channels::Publication::new(publication))?,
                extra: None,
            })
        })
    }

    fn preview(handler: String, draft: Draft) -> Result<(), Error> {
        with(&handler, |handler| {
            channels::Draft::new(draft).map_or(Ok(()), |draft| handler.preview(draft))
        })
    }

    fn acknowledge(
        handler: String,
        acknowledgement: Acknowledgement,
    ) -> Result<Option<String>, Error> {
        with(&handler, |handler| handler.acknowledge(acknowledgement))
    }

    fn typing(handler: String, channel_id: String, is_typing: bool) -> Result<(), Error> {
        with(&handler, |handler| handler.typing(&channel_id, is_typing))
    }
}
