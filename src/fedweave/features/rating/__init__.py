"""FedGNN: each user is a client, and a party plays one or many of them."""
