package ggufmodel

// TextModelType returns the model_type of the text model.
func (m *Model) TextModelType() string { return m.modelType }
