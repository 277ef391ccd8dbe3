"""Link-time optimization, with our compiler in the place of lld's."""
