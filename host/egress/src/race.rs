//! Connecting to the first of a name's addresses that answers (RFC 8305).

use std::{io, net::IpAddr, time::Duration};

use futures_util::{StreamExt as _, stream::FuturesUnordered};
use tokio::time::sleep;

/// An attempt has this long to itself before the next begins beside it (RFC 8305 §5).
const HEAD_START: Duration = Duration::from_millis(250);

/// Gives the first connection that is made, and drops the other attempts.
pub(crate) async fn first_to_connect<T, F: Future<Output = io::Result<T>>>(
    addresses: &[IpAddr],
    connect: impl Fn(IpAddr) -> F,
) -> io::Result<T> {
    let mut waiting = interleaved(addresses).into_iter();
    let mut attempts = FuturesUnordered::new();
    let mut last = io::Error::other("the name has no address");
    loop {
        attempts.extend(waiting.next().map(&connect));
        tokio::select! {
            attempt = attempts.next() => match attempt {
                Some(Ok(connection)) => return Ok(connection),
                Some(Err(error)) => last = error,
                None => return Err(last),
            },
            () = sleep(HEAD_START), if waiting.len() > 0 => {}
        }
    }
}

/// The two families take turns, starting with the one that the resolver prefers (RFC 8305 §4).
fn interleaved(addresses: &[IpAddr]) -> Vec<IpAddr> {
    let is_preferred = |address: &IpAddr| address.is_ipv6() == addresses[0].is_ipv6();
    let (preferred, others): (Vec<_>, Vec<_>) = addresses.iter().copied().partition(is_preferred);
    (0..addresses.len())
        .flat_map(|at| [preferred.get(at), others.get(at)])
        .flatten()
        .copied()
        .collect()
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use parking_lot::Mutex;

    use super::*;

    fn addresses(text: &str) -> Vec<IpAddr> {
        text.split(' ').map(|it| it.parse().unwrap()).collect()
    }

    #[tokio::test]
    async fn a_family_that_drops_packets_costs_one_attempt() {
        let tried = Mutex::new(Vec::new());
        let connect = |address: IpAddr| {
            tried.lock().push(address);
            async move {
                if address.is_ipv6() {
                    pending::<()>().await;
                }
                Ok(address)
            }
        };
        let all = addresses("::1 ::2 ::3 ::4 127.0.0.1 127.0.0.2");
        assert_eq!(first_to_connect(&all, connect).await.unwrap(), all[4]);
        assert_eq!(tried.lock()[..2], [all[0], all[4]]);
    }

    #[tokio::test]
    async fn every_address_is_tried_before_the_failure() {
        let refuse = async |address: IpAddr| Err::<(), _>(io::Error::other(address.to_string()));
        let failure = first_to_connect(&addresses("127.0.0.1 127.0.0.2 ::1"), refuse).await;
        assert_eq!(failure.unwrap_err().to_string(), "127.0.0.2");
    }
}
