// There is no Go here. clusterctl asks Go's module proxy for a provider's versions, and without this
// file the proxy would list the tag v2.2.0 as v2.2.0+incompatible, which names no release.
module capz-rs/v2
