"""Other people's front doors, with Rabbet's compiler behind them."""
