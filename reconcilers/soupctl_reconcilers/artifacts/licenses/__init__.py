"""What licences permit."""
