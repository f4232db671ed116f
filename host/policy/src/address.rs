//! Which IP addresses are public. The ranges are IANA's special-purpose registries.

use std::{net::IpAddr, sync::LazyLock};

use ipnet::IpNet;

const SPECIAL: &[&str] = &[
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
    // Everything outside 2000::/3, then the tunnels and examples inside it.
    "::/3",
    "4000::/2",
    "8000::/1",
    "2001::/23",
    "2001:db8::/32",
    "2002::/16",
    "3fff::/20",
];

static RANGES: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    SPECIAL
        .iter()
        .map(|range| range.parse().expect("a CIDR literal"))
        .collect()
});

/// The IPv4 address that an IPv4-mapped or NAT64 address really reaches; otherwise the same one.
pub fn real(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            IpAddr::V4((v6.to_bits() as u32).into())
        }
        other => other.to_canonical(),
    }
}

pub fn is_public(address: IpAddr) -> bool {
    !is_special(&real(address).into())
}

/// Whether the whole range is loopback, private, link-local or otherwise not public.
pub fn is_special(range: &IpNet) -> bool {
    RANGES.iter().any(|special| special.contains(range))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_private_and_link_local_addresses_are_not_public_in_any_spelling() {
        let special = "0.0.0.0 127.8.8.8 10.1.2.3 172.31.255.255 192.168.0.1 169.254.169.254 100.100.100.200 224.0.0.1 \
            255.255.255.255 :: ::1 fe80::1 fd00:ec2::254 ff02::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::10.0.0.1 \
            64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1:: 2001::1";
        for address in special.split_whitespace() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in
            "1.1.1.1 172.32.0.1 100.128.0.1 2606:4700::1111 ::ffff:8.8.8.8 64:ff9b::808:808"
                .split(' ')
        {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }
}
