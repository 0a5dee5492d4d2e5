description: Every weight decoded to BF16
cast: model
