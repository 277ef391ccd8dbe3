"""What each launch knows, what each kernel can use of that, and the plan of versions that follows."""
