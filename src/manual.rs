//! Compiles the code of the README and of `docs/` as doctests. The companion crates have their own pages.

macro_rules! pages {
    ($($(#[$only:meta])? $name:ident: $path:literal,)*) => {$(
        $(#[$only])?
        #[doc = include_str!($path)]
        mod $name {}
    )*};
}

pages! {
    readme: "../README.md",
    clusters: "../docs/clusters.md",
    comparison: "../docs/comparison.md",
    design: "../docs/design.md",
    flows: "../docs/flows.md",
    fusion: "../docs/fusion.md",
    migrating: "../docs/migrating.md",
    #[cfg(feature = "profile")]
    profile: "../docs/profile.md",
    services: "../docs/services.md",
    settings: "../docs/settings.md",
    testing: "../docs/testing.md",
    writes: "../docs/writes.md",
}
