cast: model
