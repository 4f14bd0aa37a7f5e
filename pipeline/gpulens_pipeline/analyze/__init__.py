"""`gpulens analyze`: the diagnosis of logs that other tools wrote."""
