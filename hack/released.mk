# The last release. The chart's version must be later, and the node test upgrades from this commit.
RELEASED_VERSION := 0.1.0
RELEASED_COMMIT := b5d0ff645e5df45946504c0ef27cc488511bf516
