"""Operations that move, pick or repeat elements."""
