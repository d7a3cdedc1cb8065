"""What reports say of a twin, its predictions and its tuning."""
